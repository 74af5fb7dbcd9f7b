//go:build system

package soak

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
)

// life is some volumes from their making to their end, in a namespace that is
// never used again. After an error its steps do nothing.
type life struct {
	actor
	namespace string
	volumes   []*volume
	// handed holds, for each ready workload, where its volumes were handed out.
	handed map[string][]handout
	err    error
}

type volume struct {
	kind
	// text is the canary, which is in the volume once planted is set.
	text    string
	planted bool
}

type handout struct {
	*volume
	path  string
	mount uint64
}

func (a actor) word() string { return fmt.Sprintf("x%016x", a.Uint64()) }

func (a actor) newLife(of ...kind) *life {
	l := &life{actor: a, namespace: a.word(), handed: map[string][]handout{}}
	for _, k := range of {
		l.volumes = append(l.volumes, &volume{kind: k, text: a.word(), planted: k.given})
		a.counts.add("volumes", k.name)
	}
	return l
}

func (l *life) step(what string, do func() error) {
	if l.err != nil {
		return
	}
	if err := do(); err != nil {
		l.err = errors.Join(fmt.Errorf("%s in namespace %s: %w", what, l.namespace, err), l.logged(l.namespace))
	}
	l.counts.add("steps", what)
}

func (l *life) ref(kind api.Kind, name string) api.Ref {
	return api.Ref{Kind: kind, Namespace: l.namespace, Name: name}
}

// up makes a workload ready, and plants the canaries that are not yet there.
func (l *life) up(workload string) {
	l.step("up", func() error {
		if err := l.ready(workload); err != nil {
			return err
		}
		for _, v := range l.volumes {
			h, err := l.handOut(workload, v)
			if err == nil && !v.planted {
				v.planted, err = true, os.WriteFile(l.canary(h), []byte(v.text), 0o644)
			}
			if err != nil {
				return err
			}
			l.handed[workload] = append(l.handed[workload], h)
		}
		return l.untouched()
	})
}

func (l *life) ready(workload string) error {
	refs, err := l.apply(l.namespace, l.manifest(workload))
	if err != nil {
		return err
	}
	return l.await(l.api.WaitReady, refs...)
}

func (l *life) handOut(workload string, v *volume) (handout, error) {
	status, err := l.path(l.ref(api.KindWorkload, workload), v.name)
	if err != nil {
		return handout{}, err
	}
	h := handout{volume: v, path: status.Path}
	if v.subPath {
		h.path = status.SubPaths[subPath]
	}
	h.mount, err = harness.MountID(h.path)
	return h, err
}

func (l *life) canary(h handout) string {
	switch {
	case h.raw:
		return h.path
	case h.given:
		return filepath.Join(h.path, "canary")
	default:
		return filepath.Join(h.path, l.namespace)
	}
}

// untouched asks belay nothing: the very same mounts must hold the canaries.
func (l *life) untouched() error {
	for workload, handouts := range l.handed {
		for _, h := range handouts {
			mount, err := harness.MountID(h.path)
			if err == nil && mount != h.mount {
				err = fmt.Errorf("%s was mounted anew", h.path)
			}
			if err == nil {
				err = startsWith(l.canary(h), h.text)
			}
			if err != nil {
				return fmt.Errorf("volume %s of %s: %w", h.name, workload, err)
			}
		}
	}
	return nil
}

func startsWith(path, text string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	got, err := io.ReadAll(io.LimitReader(file, int64(len(text))))
	if err == nil && string(got) != text {
		err = fmt.Errorf("%s holds %q, want %q", path, got, text)
	}
	return err
}

func (l *life) hold(most time.Duration) {
	l.pause(most)
	l.step("check", l.untouched)
}

// rotate changes the secrets and config maps under a workload.
func (l *life) rotate(workload string) {
	for _, v := range l.volumes {
		if v.given {
			v.text = l.word()
			l.step("rotate", func() error { return l.ready(workload) })
		}
	}
}

func (l *life) down(workload string) {
	l.step("down", func() error {
		if err := l.untouched(); err != nil {
			return err
		}
		delete(l.handed, workload)
		return l.remove(l.ref(api.KindWorkload, workload))
	})
}

// forgetScratch expects of the next workload only what it shares with the last.
func (l *life) forgetScratch() {
	for i, v := range l.volumes {
		if !v.lasting && !v.given {
			l.volumes[i] = &volume{kind: v.kind, text: l.word()}
		}
	}
}

func (l *life) dropRetainedClaims() {
	for _, v := range l.volumes {
		if v.retained {
			l.step("retain", func() error { return l.remove(l.ref(api.KindClaim, v.name)) })
		}
	}
}

// end deletes the volumes, once their workloads have gone.
func (l *life) end() error {
	for _, v := range l.volumes {
		switch {
		case v.retained:
			l.step("destroy", func() error { return l.destroy(l.namespace, v.name) })
		case v.source == claimed:
			l.step("reclaim", func() error { return l.remove(l.ref(api.KindClaim, v.name)) })
		case v.given:
			l.step("delete", func() error { return l.remove(l.ref(api.Kind(v.name), v.name)) })
		case v.source == onHost && v.planted:
			file := filepath.Join(l.hostDir(), l.namespace)
			l.step("check", func() error { return errors.Join(startsWith(file, v.text), os.Remove(file)) })
		}
	}
	return l.err
}

// reside keeps a workload ready through all the faults of a round, and then
// wants its data back.
func (a actor) reside(k kind, settled func()) error {
	defer settled()
	l := a.newLife(k)
	l.up("resident")
	settled()
	for l.err == nil && a.over.Err() == nil {
		l.hold(time.Second)
	}
	l.step("check", func() error {
		status, err := l.path(l.ref(api.KindWorkload, "resident"), k.name)
		if !status.NeedsRestart.IsZero() {
			err = fmt.Errorf("a sound mount was taken for dead: %+v", status)
		}
		return err
	})
	l.down("resident")
	if k.lasting {
		l.up("heir")
		l.down("heir")
	}
	return l.end()
}

// churn is one short life, of a few kinds.
func (a actor) churn() error {
	var chosen []kind
	for _, i := range a.Perm(len(kinds))[:1+a.IntN(3)] {
		chosen = append(chosen, kinds[i])
	}
	l := a.newLife(chosen...)
	if a.oneIn(5) {
		l.step("abandon", func() error {
			_, err := l.apply(l.namespace, l.manifest("first"))
			return err
		})
		a.pause(30 * time.Millisecond)
		l.down("first")
		if a.oneIn(2) {
			return l.end()
		}
	}
	l.up("first")
	l.hold(time.Second)
	l.rotate("first")
	l.forgetScratch()
	switch a.IntN(3) {
	case 0:
		l.counts.add("steps", "share")
		l.up("second")
		l.down("first")
		l.hold(time.Second)
		l.down("second")
	case 1:
		l.down("first")
		l.dropRetainedClaims()
		l.up("first")
		l.down("first")
	default:
		l.down("first")
	}
	return l.end()
}
