package manifestdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/apiserver"
)

// pendingChange is an object that the directory no longer declares as it is stored.
// It is acted on once that has lasted for the grace period.
type pendingChange struct {
	// instead is the UID of the spec that it has declared, if any.
	instead string
	since   time.Time
}

// pass compares one snapshot with the store.
type pass struct {
	*Source
	outcome
	// began is no later than the snapshot.
	began   time.Time
	earlier map[api.Ref]pendingChange

	files []*declaration
	// byOwner also finds a file that cannot be read by its name before a rename.
	byOwner  map[string]*declaration
	declared map[api.Ref][]*declaration
	included map[api.Ref]bool

	// owners and stored have what this node's files have in the store.
	owners map[api.Ref]string
	stored map[api.Ref]api.Workload
}

func (p *pass) problem(format string, args ...any) {
	p.problems = append(p.problems, fmt.Sprintf(format, args...))
}

func (s *Source) pass(ctx context.Context, seen snapshot, began time.Time) outcome {
	p := &pass{
		Source: s, began: began, earlier: s.pendingChanges,
		byOwner: map[string]*declaration{}, declared: map[api.Ref][]*declaration{}, included: map[api.Ref]bool{},
		owners: map[api.Ref]string{}, stored: map[api.Ref]api.Workload{},
	}
	s.pendingChanges = map[api.Ref]pendingChange{} // each pass must find the change again
	const kept = "what it last declared is kept"
	dir := s.config.Dir
	if err := s.recall(); err != nil {
		return failure("watched manifests are not followed: %v", err)
	}
	was, now := s.known.Filesystem, seen.Filesystem
	// A filesystem in memory is new at each boot, which no operator need accept.
	rebooted := was.Boot != "" && now.Boot != "" && was.Boot != now.Boot
	isNew := dir == "" || s.known.Dir != dir || rebooted
	switch {
	case seen.Problem != "":
		return failure("the manifests directory %s cannot be read: %s; %s", dir, seen.Problem, kept)
	case !isNew && was != now:
		return failure("the manifests directory %s is on another filesystem than before, so it is ignored and %s; "+
			"mount the earlier one (%s), or remove %s to accept this one", dir, kept, was.Type, s.config.State)
	}
	// A store that never answers is then reported, and tried again.
	ctx, cancel := context.WithTimeout(ctx, audit)
	defer cancel()
	if err := p.run(ctx, seen, isNew); err != nil {
		p.failed = true
		p.problem("watched manifests wait for the store: %v", err)
	}
	for _, d := range p.files {
		if d.err != nil {
			p.problem("%v; the file keeps what it last declared", d.err)
		} else {
			p.outcome.notices = append(p.outcome.notices, d.set.Notices...)
		}
	}
	return p.outcome
}

func (p *pass) run(ctx context.Context, seen snapshot, isNew bool) error {
	for _, f := range seen.Files {
		d := p.parse(f)
		p.files, p.byOwner[d.owner] = append(p.files, d), d
	}
	inodes := p.followRenames()
	if err := p.readStore(ctx); err != nil {
		return err
	}
	p.assign()
	if err := p.rehearse(ctx); err != nil {
		return err
	}
	// What an earlier directory declared is let go of before this one is
	// remembered, so that no crash makes it look removed from this one.
	if err := p.letGo(ctx, isNew); err != nil {
		return err
	}
	var err error
	if p.config.Dir != "" {
		err = p.remember(memory{Dir: p.config.Dir, Filesystem: seen.Filesystem, Inodes: inodes})
	} else {
		err = os.Remove(p.config.State)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		p.problem("%s cannot be written: %s", p.config.State, cause(err))
	}
	return p.apply(ctx)
}

// followRenames returns the inodes to remember.
func (p *pass) followRenames() map[string]string {
	inodes := map[string]string{}
	for _, d := range p.files {
		inodes[d.Name] = d.Inode
	}
	for name, inode := range p.known.Inodes {
		if p.byOwner[p.owner(name)] != nil {
			continue
		}
		if i := slices.IndexFunc(p.files, func(d *declaration) bool { return d.Inode == inode && d.err != nil }); i >= 0 {
			p.byOwner[p.owner(name)], inodes[name] = p.files[i], inode
		}
	}
	return inodes
}

func (p *pass) readStore(ctx context.Context) error {
	files, err := p.config.Target.DeclaredBy(ctx)
	if err != nil {
		return err
	}
	for owner, refs := range files {
		if strings.HasPrefix(owner, p.config.Node+":") {
			for _, ref := range refs {
				p.owners[ref] = owner
			}
		}
	}
	if len(p.owners) == 0 {
		return nil
	}
	workloads, err := p.config.Target.Workloads().List(ctx, apiserver.Query{})
	for _, workload := range workloads.Items {
		if ref := workload.Ref(api.KindWorkload); workload.Manifest != "" && p.owners[ref] == workload.Manifest {
			p.stored[ref] = workload
		}
	}
	return err
}

// rehearse finds the files that would be refused, which then change nothing. It
// leaves in each other file's objects what there is to write now.
func (p *pass) rehearse(ctx context.Context) error {
	for _, d := range p.files {
		var edited []api.Workload
		var leaving []api.Ref
		skipped := map[api.Ref]bool{}
		for _, workload := range d.objects.Workloads {
			ref := workload.Ref(api.KindWorkload)
			old, exists := p.stored[ref]
			switch {
			case exists && !old.Deleted.IsZero():
				leaving, skipped[ref] = append(leaving, ref), true
			case exists && uid(old) != uid(workload):
				edited = append(edited, workload)
			default:
				skipped[ref] = old.Manifest == d.owner && maps.Equal(old.Labels, workload.Labels) && maps.Equal(old.Annotations, workload.Annotations)
			}
		}
		d.objects = d.objects.Pick(func(ref api.Ref) bool { return p.included[ref] && !skipped[ref] })
		changes, err := p.write(ctx, d, d.objects, true)
		if err != nil {
			return err
		}
		if d.err != nil {
			continue
		}
		for _, change := range changes {
			skipped[change.Ref] = change.Action == api.Unchanged
		}
		// An edit can unmount volumes and delete an emptyDir, so a file that is half written must not cause one.
		for _, workload := range edited {
			ref := workload.Ref(api.KindWorkload)
			skipped[ref] = !p.outlasts(ref, uid(workload))
		}
		d.objects = d.objects.Pick(func(ref api.Ref) bool { return !skipped[ref] })
		p.replaced = append(p.replaced, leaving...)
	}
	return nil
}

// apply stores every file's classes and volumes before any claim, which would
// otherwise be given the wrong ones.
func (p *pass) apply(ctx context.Context) error {
	for _, users := range []bool{false, true} {
		for _, d := range p.files {
			part := d.objects.Pick(func(ref api.Ref) bool { return users == (ref.Kind == api.KindClaim || ref.Kind == api.KindWorkload) })
			changes, err := p.write(ctx, d, part, false)
			if err != nil {
				return err
			}
			for _, change := range changes {
				p.config.Log.Info(string(change.Action), "object", change.String(), "file", d.path)
				if change.Notice != "" {
					p.config.Log.Warn(change.Notice, "object", change.String(), "file", d.path)
				}
			}
		}
	}
	return nil
}

// write records a refusal as the file's error, and returns only the store's errors.
func (p *pass) write(ctx context.Context, d *declaration, objects api.Objects, dryRun bool) ([]api.Change, error) {
	if d.err != nil || len(objects.Refs()) == 0 {
		return nil, nil
	}
	options := apiserver.ApplyOptions{DryRun: dryRun, Manifest: d.owner, UIDs: map[api.Ref]string{}}
	for _, workload := range objects.Workloads {
		options.UIDs[workload.Ref(api.KindWorkload)] = uid(workload)
	}
	changes, err := p.config.Target.Apply(ctx, objects, options)
	if refused(err) {
		d.err, err = d.set.Locate(err), nil
	}
	return changes, err
}

// letGo deals with the objects that no file declares.
func (p *pass) letGo(ctx context.Context, isNew bool) error {
	disowned := map[string][]api.Ref{}
	for ref, owner := range p.owners {
		d := p.byOwner[owner]
		switch _, path, _ := strings.Cut(owner, ":"); {
		case len(p.declared[ref]) > 0, d != nil && d.err != nil:
		case isNew, filepath.Dir(path) != p.config.Dir:
			disowned[owner] = append(disowned[owner], ref)
		case ref.Kind == api.KindWorkload:
			if err := p.release(ctx, ref); err != nil {
				return err
			}
		case p.outlasts(ref, ""):
			disowned[owner] = append(disowned[owner], ref)
		}
	}
	for _, owner := range slices.Sorted(maps.Keys(disowned)) {
		if _, err := p.config.Target.Disown(ctx, owner, disowned[owner]...); err != nil {
			return err
		}
		for _, ref := range disowned[owner] {
			p.config.Log.Info("no longer declared; it stays until `belay delete`", "object", ref.String(), "file", owner)
		}
	}
	return nil
}

// outlasts reports whether the directory has said the same of an object for the
// whole grace period.
func (p *pass) outlasts(ref api.Ref, instead string) bool {
	d, ok := p.earlier[ref]
	if !ok || d.instead != instead {
		d = pendingChange{instead, time.Now()}
	}
	p.pendingChanges[ref] = d
	due := d.since.Add(p.grace)
	if p.began.Before(due) && (p.due.IsZero() || due.Before(p.due)) {
		p.due = due
	}
	return !p.began.Before(due)
}

// release deletes a workload that has been missing from the directory for the whole grace period.
func (p *pass) release(ctx context.Context, ref api.Ref) error {
	if old, exists := p.stored[ref]; !exists || !old.Deleted.IsZero() || !p.outlasts(ref, "") {
		return nil
	}
	if _, err := p.config.Target.DeleteAs(ctx, p.owners[ref], ref); err != nil {
		return err
	}
	p.config.Log.Info("released, since it is no longer declared", "object", ref.String(), "file", p.owners[ref])
	return nil
}
