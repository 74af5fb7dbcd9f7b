package annotation

import (
	"errors"

	"github.com/belay-storage/belay/api"
)

// The table.
//
// An annotation that a manifest uses to set a field of a spec, such as
// belay/require-mount, is not stored as an annotation and has no row.
var (
	// Owner is given the top directory of a claim's new volume. The volume has the
	// annotation too, until that is done.
	Owner = define(Rule{Name: "belay/owner", On: []api.Kind{api.KindClaim}}, ParseOwner)
	// Protect keeps anything from destroying a claim's data. It only ever turns that on.
	Protect = define(Rule{Name: "belay/protect", On: []api.Kind{api.KindClaim}, Sticky: true}, parseProtect)
)

func parseProtect(text string) (bool, error) {
	if text != "true" {
		return false, errors.New("can only be \"true\"; to lift a protection, remove the annotation and run `belay volume unprotect`")
	}
	return true, nil
}
