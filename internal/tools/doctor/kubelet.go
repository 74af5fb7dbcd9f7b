package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/internal/tools/kubelet"
)

// findKubelet decides which kubelet root is examined, if any.
func (e *exam) findKubelet() error {
	found, _ := bounded("find kubelet", answerTimeout, func() (kubelet.Kubelet, error) {
		if found, ok := kubelet.Find(); ok {
			return found, nil
		}
		return kubelet.Kubelet{}, nil
	})
	root := cmp.Or(e.KubeletRoot, found.Root)
	if root == "" {
		if e.Fix || e.Kubeconfig != "" || e.Node != "" {
			e.skip("no kubelet was found, and --fix repairs only what one has left; name its directory with --kubelet-root")
		}
		return nil
	}
	resolved, err := resolve(e.own, root)
	if err != nil && e.KubeletRoot != "" {
		return fmt.Errorf("--kubelet-root: %w", err)
	}
	if its, _ := resolve(e.own, cmp.Or(found.Root, "/")); found.PID != 0 && found.PID != e.PID && its == resolved {
		_ = e.watch(found.PID, false) // it may have just exited
	}
	if e.KubeletRoot != "" || e.touches(resolved) {
		e.kubeletRoot = resolved
	}
	return nil
}

func checkKubelet(ctx context.Context, e *exam) {
	if e.kubeletRoot == "" {
		return
	}
	whole := e.KubeletRoot != "" || len(e.Paths) == 0 || e.named(e.kubeletRoot)
	if e.Fix && !whole {
		e.skip("--fix repairs only a whole node, so nothing was repaired under this PATH; name %s, or no PATH", e.kubeletRoot)
	}
	findings, err := kubelet.Examine(ctx, kubelet.Options{
		Root: e.KubeletRoot, Kubeconfig: e.Kubeconfig, Node: e.Node, Fix: e.Fix && whole, DryRun: e.DryRun, Grace: e.Grace,
	})
	for _, f := range findings {
		if whole || e.touches(f.Path) {
			e.report(f)
		}
	}
	switch {
	case errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 && e.KubeletRoot == "" && !e.Fix:
		e.skip("checking the kubelet's volumes needs root")
	case err != nil:
		e.report(finding.Finding{
			Code: "check-incomplete", Severity: finding.Warning, Path: e.kubeletRoot,
			Message: "the kubelet's volumes were not checked: " + err.Error(), Fix: "run it as root, and check --kubelet-root",
		})
	}
	if i := slices.IndexFunc(e.watchers, func(w watcher) bool { return !w.asked }); i >= 0 {
		e.requireShared(e.watchers[i].mountIndex, e.kubeletRoot, "the kubelet's root")
	}
}
