package pool

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/hostconf"
)

// Accept makes the root expect what is now at its pools, at or beneath top, and takes
// them from any other root. It forgets a pool whose directory is gone. It returns nothing
// if there is no pool that has been used.
func Accept(root, top string) ([]api.Acceptance, error) {
	pools, err := All(root)
	if err != nil {
		return nil, err
	}
	var done []api.Acceptance
	for _, p := range pools {
		more, err := p.accept(top)
		if err != nil {
			return nil, err
		}
		done = append(done, more...)
	}
	// The pool of a class that was refused, because another root has it, is not known yet.
	if p := At(root, top); len(done) == 0 && len(p.top().foreignMarks()) > 0 {
		if err := p.checkPlace(); err != nil {
			return nil, err
		}
		return p.accept(top)
	}
	return done, nil
}

// beneath does not look into a pool that a class names, since that one may hang.
func (p part) beneath(top string) bool {
	resolved := hostconf.Resolve(top)
	return fspath.Contains(top, p.path()) || fspath.Contains(resolved, p.path()) ||
		p.pool.ID == "" && fspath.Contains(resolved, hostconf.Resolve(p.path()))
}

func (p Pool) accept(top string) ([]api.Acceptance, error) {
	var done []api.Acceptance
	for _, part := range p.parts() {
		if p.Path == "" || !part.beneath(top) {
			continue
		}
		was, err := part.memo()
		if err != nil {
			return nil, err
		}
		if was == nil && part.checkUnowned() == nil {
			continue
		}
		if err := part.checkConfigured(false); err != nil {
			return nil, err
		}
		if _, err := os.Stat(p.Path); p.ID != "" && errors.Is(err, fs.ErrNotExist) {
			return []api.Acceptance{{Path: p.Path, Was: "a pool", Now: "that it is gone", Changed: true}}, p.forget()
		}
		one, err := part.accept(was)
		if err != nil {
			return nil, err
		}
		if one.Changed || part.kind == "" || was.Mark != "" {
			done = append(done, one)
		}
	}
	return done, nil
}

// accept is given no memo for a part that only another root has used.
func (p part) accept(was *memo) (api.Acceptance, error) {
	done := api.Acceptance{Path: p.path(), Was: "another root's pool"}
	if was != nil {
		done.Was, done.Now = was.String(), was.String()
		if same, err := p.matches(*was); same || err != nil {
			return done, err
		}
	}
	// Without its mark, the other root stops using the pool.
	for _, mark := range p.foreignMarks() {
		if err := os.Remove(filepath.Join(p.path(), mark)); err != nil {
			return done, err
		}
	}
	now, err := p.remember()
	done.Now, done.Changed = now.String(), true
	return done, err
}

func (p Pool) forget() error {
	for _, part := range slices.Backward(p.parts()) {
		if err := os.Remove(part.memoFile()); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return durable.SyncDir(filepath.Dir(p.top().memoFile()))
}
