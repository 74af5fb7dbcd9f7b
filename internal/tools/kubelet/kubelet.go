// Package kubelet finds what is left over on a Kubernetes node, and repairs what
// it can prove safe.
//
// A snapshot is built from the kubelet's root and the mount table, and then from the API
// server. The decisions are pure functions of a snapshot, and a repair takes a new one
// before each step.
package kubelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/tools/finding"
)

// Options says which node to examine, and whether to repair it.
type Options struct {
	// Each is found by itself if empty.
	Root, Kubeconfig, Node string
	// DryRun makes Fix only say what it would do.
	Fix, DryRun bool
	// Grace is how long Fix leaves alone what has changed.
	Grace time.Duration
}

type examiner struct {
	Options
	// root is Root without symlinks, as the mount table has it.
	root string
	// api is nil if there are no credentials, and noAPI then says why.
	api     *reader
	noAPI   error
	drivers drivers
}

// Examine returns the problems of a node. With Fix, each says whether it was
// repaired, or else why not. A cluster that cannot be read is a finding, and no
// error. It touches no volume's contents, and so waits on none.
func Examine(ctx context.Context, o Options) ([]finding.Finding, error) {
	e, err := newExaminer(ctx, o)
	if err != nil {
		return nil, err
	}
	defer e.close()
	l, err := e.readDisk()
	if err != nil {
		return nil, err
	}
	e.askCluster(ctx, l)
	others := e.compare(ctx, l)

	var repairs []*repair
	var pods []string
	for _, s := range l.sites {
		if errors.Is(s.unreadable, os.ErrPermission) {
			return nil, s.unreadable
		}
		if len(l.diagnose(s)) == 0 {
			continue
		}
		// Whether its pods have gone is asked again when a volume's turn comes.
		r := &repair{first: s, stopped: l.checkRepairable(s, pods)}
		if r.stopped == nil {
			r.kubeletWait, pods = l.kubeletWait(s), append(pods, s.path)
		}
		repairs = append(repairs, r)
	}
	switch {
	case o.Fix && o.DryRun:
		e.dryRun(ctx, l, repairs)
	case o.Fix:
		e.fix(ctx, l, repairs)
	}

	var found []finding.Finding
	for _, r := range repairs {
		for i, f := range l.diagnose(r.first) {
			if o.Fix {
				r.annotate(&f, i == 0)
			}
			found = append(found, f)
		}
	}
	for _, f := range others {
		if i := slices.IndexFunc(repairs, func(r *repair) bool { return withinAny(r.first.trees, f.Path) }); o.Fix && i >= 0 {
			repairs[i].annotate(&f, false)
		}
		found = append(found, f)
	}
	return found, ctx.Err()
}

func (r *repair) annotate(f *finding.Finding, withSteps bool) {
	f.Repaired = r.finished
	if r.stopped != nil {
		f.Unrepaired = r.stopped.Error()
	}
	if withSteps {
		f.Steps = r.log
	}
}

func newExaminer(ctx context.Context, o Options) (_ *examiner, err error) {
	if o.Root == "" {
		k, ok := Find()
		if !ok {
			return nil, errors.New("found no kubelet; give its root with --kubelet-root")
		}
		o.Root = k.Root
	}
	e := &examiner{Options: o}
	e.Root, err = filepath.Abs(o.Root)
	if err != nil {
		return nil, err
	}
	e.root, err = filepath.EvalSymlinks(e.Root)
	if err != nil {
		return nil, fmt.Errorf("kubelet root: %w", err)
	}
	if err := checkRoot(e.root); err != nil {
		return nil, err
	}
	k := kubeletOf(e.Root)
	hostname, _ := os.Hostname() // Without it, the lookup of the node fails and says so.
	e.Node, e.drivers.root = cmp.Or(o.Node, k.Node, strings.ToLower(hostname)), e.root
	c, err := connect(o.Kubeconfig, k)
	e.noAPI = err
	if err == nil {
		e.api = newReader(c, e.Node)
		e.noAPI = e.askKubeletsCluster(ctx, k.ownKubeconfig())
	}
	return e, nil
}

func (e *examiner) close() {
	e.drivers.close()
	if e.api != nil {
		e.api.close()
	}
}

// askKubeletsCluster fails if kubelet's own credentials lead to another Node. A
// machine that has changed clusters leaves one behind with all of its IDs.
func (e *examiner) askKubeletsCluster(ctx context.Context, kubeconfig string) error {
	if kubeconfig == "" || sameFile(kubeconfig, e.Kubeconfig) {
		return nil
	}
	own, err := loadKubeconfig(kubeconfig)
	if err != nil || *own.base == *e.api.base {
		return nil // These credentials are only a cross-check, and may have expired.
	}
	defer own.close()
	theirs, err := e.api.readNode(ctx, own)
	if err != nil {
		return nil
	}
	ours, err := e.api.readNode(ctx, e.api.client)
	if err == nil && ours.Metadata.UID != theirs.Metadata.UID {
		return fmt.Errorf("it is not the cluster that kubelet's own %s leads to", kubeconfig)
	}
	return err
}

func (e *examiner) readDisk() (*snapshot, error) {
	sites, err := scan(e.root)
	k := kubeletOf(e.Root)
	k.unseen = k.unseen || k.PID == 0 && inOwnPIDNamespace()
	return &snapshot{sites: sites, kubelet: k, staticPods: k.staticPods(), node: e.Node, now: time.Now(), grace: e.Grace}, err
}

// askCluster must follow the scan: a pod is in the cluster before it is on disk,
// so one that is on disk and then not in the list has gone.
func (e *examiner) askCluster(ctx context.Context, l *snapshot) {
	l.unknown = e.noAPI
	if l.unknown != nil {
		return
	}
	c, err := e.api.read(ctx, l.sites)
	if err == nil {
		err = l.checkMembership(c, l.kubelet.machine())
	}
	l.unknown = err
	if err == nil {
		l.cluster = c
	}
}

func (e *examiner) compare(ctx context.Context, l *snapshot) []finding.Finding {
	err, what := l.unknown, "the node with its cluster, so orphans are unknown and nothing can be fixed"
	if err == nil {
		var attachments []attachment
		attachments, err = e.api.attachments(ctx, l.cluster.node)
		if err == nil {
			return l.compareAttachments(attachments)
		}
		what = "the node's mounts with its attachments"
	}
	return []finding.Finding{{
		Code: clusterUnknown, Severity: finding.Warning, Path: e.root,
		Message: fmt.Sprintf("could not compare %s: %v", what, err),
		Fix:     "give a --kubeconfig that can read this node's cluster, and the node's name in it with --node",
	}}
}
