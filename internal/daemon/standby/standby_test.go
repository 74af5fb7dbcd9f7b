package standby

import (
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

func TestOnlyClaimsThatTheClusterWouldBindAlikeAreApplied(t *testing.T) {
	known := clusterFacts{named: true}
	volume := []api.Volume{{Meta: api.Meta{Name: "ssd"}, Spec: api.VolumeSpec{Class: "local"}}}
	for name, c := range map[string]struct {
		facts   clusterFacts
		spec    api.ClaimSpec
		volumes []api.Volume
		applied bool
	}{
		"of class disk":                     {known, api.ClaimSpec{Class: new(api.ClassDisk)}, nil, true},
		"of the cluster's class":            {known, api.ClaimSpec{Class: new("fast")}, nil, false},
		"with no class":                     {known, api.ClaimSpec{}, nil, true},
		"with another default class":        {clusterFacts{named: true, otherDefault: true}, api.ClaimSpec{}, nil, false},
		"before the cluster has a name":     {clusterFacts{}, api.ClaimSpec{}, nil, false},
		"that names a declared volume":      {clusterFacts{}, api.ClaimSpec{Volume: "ssd"}, volume, true},
		"that names the cluster's volume":   {known, api.ClaimSpec{Volume: "other"}, volume, false},
		"beside a volume that has no class": {known, api.ClaimSpec{}, []api.Volume{{Meta: api.Meta{Name: "any"}}}, false},
	} {
		all := api.Objects{Volumes: c.volumes, Claims: []api.Claim{{Meta: api.Meta{Name: "db"}, Spec: c.spec}}}
		if got := len(c.facts.withoutUncertainClaims(all).Claims) == 1; got != c.applied {
			t.Errorf("a claim %s: applied is %v", name, got)
		}
	}
}

func TestWorkloadStartsOnlyOnceAllItsVolumesAreAssignedOnThisNode(t *testing.T) {
	workload := &api.Workload{Spec: api.WorkloadSpec{Volumes: make([]api.WorkloadVolume, 2)}}
	starts := func(drivers ...string) bool {
		var a model.Assignment
		for _, name := range drivers {
			a.Uses = append(a.Uses, model.Use{Source: model.Source{DriverVolume: model.DriverVolume{Driver: name}}})
		}
		return selfContained(&a, workload)
	}
	if !starts(builtin.EmptyDir, builtin.Disk) || starts(builtin.EmptyDir) || starts(builtin.EmptyDir, "csi.example.com") {
		t.Error("want only the workload with two local volumes to start")
	}
}
