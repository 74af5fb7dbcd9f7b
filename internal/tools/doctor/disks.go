package doctor

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/belay-storage/belay/internal/agent/recordfiles"
	"github.com/belay-storage/belay/internal/driver/disk"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/tools/finding"
)

// checkDisks looks at the disk volumes of the given root, and of each that has mounts.
func checkDisks(_ context.Context, e *exam) {
	var roots []string
	if root, err := resolve(e.own, e.Root); e.Root != "" && err == nil {
		roots = append(roots, root)
	}
	for m := range e.own.all() {
		if root, _, ok := belayPoint(m.Path); ok && e.own.visible(m) && !slices.Contains(roots, root) {
			roots = append(roots, root)
		}
	}
	for _, root := range roots {
		if !e.touches(root) {
			continue
		}
		checkPools(e, root)
		conditions, err := bounded("disk volumes of "+root, answerTimeout, func() (map[string]disk.Condition, error) {
			return disk.Driver{Root: root}.Conditions()
		})
		if err != nil {
			e.skip("the disk volumes of %s were not checked: %v", root, err)
		}
		for handle, condition := range conditions {
			for _, trouble := range condition.Troubles {
				e.report(finding.Finding{
					Code: trouble.Code, Severity: finding.Error, Path: condition.Image,
					Message: "volume " + handle + ": " + trouble.Message, Fix: trouble.Fix,
				})
			}
		}
	}
}

func checkData(e *exam, p pool.Pool) {
	troubles, err := bounded("volumes of "+p.Path, answerTimeout, func() ([]recordfiles.Trouble, error) { return recordfiles.Survey(p) })
	if err != nil {
		e.skip("the volumes of the pool %s were not checked: %v", p.Path, err)
	}
	for _, trouble := range troubles {
		e.report(finding.Finding{Code: trouble.Code, Severity: finding.Error, Path: trouble.Path, Message: trouble.Message, Fix: trouble.Fix})
	}
}

func checkPools(e *exam, root string) {
	pools, err := pool.All(root)
	if err != nil {
		e.skip("the pools of %s were not checked: %v", root, err)
	}
	for i, failure := range pool.ProbeAll(pools) {
		switch {
		case failure == nil:
			checkData(e, pools[i])
		case errors.Is(failure, fs.ErrPermission):
			e.skip("the pool %s was not checked: %v", pools[i].Path, failure)
		default:
			e.report(finding.Finding{
				Code: "pool-unavailable", Severity: finding.Error, Path: pools[i].Path,
				Message: "the volumes of this pool cannot be used", Fix: failure.Error(),
			})
		}
	}
}
