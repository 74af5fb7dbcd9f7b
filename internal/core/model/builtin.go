package model

import "github.com/belay-storage/belay/api"

// BuiltInClasses exist in every cluster, are not stored, and cannot be applied
// or deleted.
var BuiltInClasses = []api.Class{
	{Meta: api.Meta{Name: api.ClassDir}, Spec: api.ClassSpec{Driver: api.ClassDir, Reclaim: api.Retain}},
	{Meta: api.Meta{Name: api.ClassDisk}, Spec: api.ClassSpec{Driver: api.ClassDisk, Reclaim: api.Retain}},
}
