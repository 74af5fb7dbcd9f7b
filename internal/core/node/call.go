package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node/plan"
	"github.com/belay-storage/belay/internal/core/store"
)

// call is one step in one staging or target directory: a driver's call, and the
// checks around it. It runs beside the engine, on a record that no longer changes.
type call struct {
	config *Config
	point  layout.Point
	record *plan.Record
	target *plan.Target
	// driver is nil for a volume of which nothing but its path is known.
	driver        driver.Driver
	mountGroup    bool
	attachContext map[string]string
	neighbours    []Neighbour
	// twins may have the same directory as a volume of another path.
	twins []Neighbour
	// owner is due to the volume, if that is still new.
	owner string
	// releasing is the use that a teardown is for, if the store names one.
	releasing *plan.Use
	// hold has conditions if the hold must be confirmed before staging.
	hold store.Txn
	// again is set if the call only confirms what is already mounted.
	again   bool
	outcome plan.Outcome
}

func (c *call) stage(ctx context.Context) error {
	if c.hold.If != nil {
		if _, err := c.config.Store.Commit(ctx, c.hold); err != nil {
			return fmt.Errorf("confirm the hold: %w", err)
		}
	}
	if !c.record.Stages {
		return nil
	}
	request, err := c.prepare(ctx, c.record.Source, c.record.Source.Secrets.Stage, c.record.Group)
	if err != nil {
		return err
	}
	err = c.driver.Stage(ctx, request)
	if err != nil {
		c.outcome.StageDead = c.dead(ctx, c.point)
	}
	return err
}

func (c *call) publish(ctx context.Context) error {
	u := c.target.Use
	// A driver that applies the group itself does so within the call.
	if c.mountGroup && u.Group != nil && !c.target.HandedOut() {
		if err := CheckGroup(*u.Group, c.neighbours); err != nil {
			return err
		}
	}
	request, err := c.prepare(ctx, u.Source, u.Source.Secrets.Publish, u.Group)
	if err != nil {
		return err
	}
	request.TargetPath, request.ReadOnly = c.point.Mount(c.config.Root), u.ReadOnly
	if len(u.Attributes) > 0 {
		request.Volume.Attributes = map[string]string{}
		maps.Copy(request.Volume.Attributes, u.Source.Attributes)
		maps.Copy(request.Volume.Attributes, u.Attributes)
	}
	if u.Files != nil {
		request.Files, c.outcome.Content, err = readFiles(ctx, c.config.Store, u.Files)
		if err != nil {
			return err
		}
	}
	if c.target.Mount == plan.Bare { // the mount would hide whatever was written there
		quarantined, err := c.config.Host.ClearObstacles(ctx, c.point)
		c.announce(quarantined)
		if err != nil {
			return err
		}
	}
	if err := c.driver.Publish(ctx, request); err != nil {
		if c.dead(ctx, c.point) {
			c.outcome.Sighting = Sighting{Health: Dead, Detail: "the mount is dead"}
		}
		c.outcome.StageDead = c.stageDead(ctx)
		return err
	}
	c.outcome.Accepted = true
	err = c.verify(ctx)
	c.outcome.StageDead = c.outcome.Sighting.Health == Dead && c.stageDead(ctx)
	return err
}

func (c *call) verify(ctx context.Context) error {
	u := c.target.Use
	request := FinishRequest{Expectation: expectation(c.point.Volume, c.record, c.target), Label: u.Label, Relabel: u.Relabel}
	// Once a workload has the volume, belay no longer changes the owners and modes in it.
	if u.Chown && !c.mountGroup && !request.ReadOnly && !c.target.HandedOut() {
		request.Group, request.GroupAlways, request.Neighbours = u.Group, u.GroupAlways, c.neighbours
	}
	sighting, err := c.finish(ctx, request)
	if err != nil {
		return err
	}
	c.outcome.Sighting = sighting
	switch sighting.Health {
	case Healthy, TurnedReadOnly:
		return checkTwins(sighting.Filesystem, c.twins)
	case Unmounted, Wrong:
		return fmt.Errorf("driver %s reported success, but %s", u.Source.Driver, sighting.Detail)
	default:
		return errors.New(sighting.Detail)
	}
}

// prepare makes the directory, and the part of the request that stage and publish share.
func (c *call) prepare(ctx context.Context, source model.Source, secret api.Ref, group *int64) (driver.MountRequest, error) {
	request := driver.MountRequest{Volume: source.DriverVolume, AttachContext: c.attachContext, Inline: source.Inline()}
	if c.record.Stages {
		request.StagingPath = layout.Point{Volume: c.point.Volume}.Mount(c.config.Root)
	}
	if c.mountGroup {
		request.Group = group
	}
	hasContext := func(option string) bool { return strings.HasPrefix(option, "context=") }
	if c.record.Label != "" && !slices.ContainsFunc(source.MountOptions, hasContext) {
		request.Volume.MountOptions = append(slices.Clip(source.MountOptions), "context="+strconv.Quote(c.record.Label))
	}
	secrets, err := store.ReadSecrets(ctx, c.config.Store, secret)
	if err != nil {
		return request, err
	}
	request.Secrets = secrets
	return request, c.config.Host.Prepare(ctx, c.point, c.record.Marker(c.target))
}

// dead tells a call that failed on a dead mount from one that merely failed.
func (c *call) dead(ctx context.Context, point layout.Point) bool {
	sighting, err := c.config.Host.Probe(ctx, Expectation{Point: point})
	return err == nil && sighting.Health == Dead
}

func (c *call) stageDead(ctx context.Context) bool {
	return c.record.Stages && c.dead(ctx, layout.Point{Volume: c.point.Volume})
}

func (c *call) unpublish(ctx context.Context) error {
	if err := c.checkDetached(ctx); err != nil {
		return err
	}
	if err := c.loosen(ctx); err != nil {
		return err
	}
	if err := c.undo(ctx, driver.Driver.Unpublish); err != nil {
		return err
	}
	return c.clear(ctx)
}

// checkDetached stands in for the kernel's refusal to unmount a busy mount, which
// a lazy unmount has got around.
func (c *call) checkDetached(ctx context.Context) error {
	t := c.target
	seen := c.record.FilesystemsWith(t.Filesystem)
	replaced := !t.NeedsRestart.IsZero()
	if !t.Final || len(seen) == 0 || !t.HandedOut() && !replaced {
		return nil
	}
	return c.config.Host.CheckDetached(ctx, DetachedRequest{Point: c.point, SubPaths: t.Use.SubPaths, Filesystems: seen, Replaced: replaced})
}

// unstage asks twice whether the volume is free: before, because a driver's
// unstage may cut the device off, and after, because only then can the kernel
// say that nobody has the device open. A dead mount has nothing left to cut off.
func (c *call) unstage(ctx context.Context) error {
	if !c.record.Stages {
		return c.free(ctx, false)
	}
	if err := c.loosen(ctx); err != nil {
		return err
	}
	if !c.record.Dead {
		if err := c.free(ctx, true); err != nil {
			return err
		}
	}
	if err := c.undo(ctx, driver.Driver.Unstage); err != nil {
		return err
	}
	if err := c.free(ctx, false); err != nil {
		return err
	}
	return c.clear(ctx)
}

// loosen prepares for a driver's teardown, and notes what is mounted.
func (c *call) loosen(ctx context.Context) error {
	filesystems, err := c.config.Host.UnmountExtras(ctx, c.point)
	// What a driver mounted in place of the volume is not the volume.
	if c.record.Exclusive() && (c.target == nil || c.target.Health != Wrong) {
		c.outcome.Filesystems = filesystems
		if c.record.Source.Traits().Borrowed && len(filesystems) > 1 {
			c.outcome.Filesystems = filesystems[:1] // those inside it are the host's
		}
	}
	// Only a CSI driver removes its mount point, and a dead mount has no writer.
	_, builtIn := builtin.Lookup(c.record.Source.Driver)
	if err != nil || builtIn || c.driver == nil || c.record.Dead || c.target != nil && c.target.Health == Dead {
		return err
	}
	return c.config.Host.CheckCopies(ctx, CopiesRequest{Point: c.point, Filesystems: slices.Concat(filesystems, c.record.Filesystems)})
}

// undo makes a driver's teardown call. Whatever the driver says, the step ends
// only when the checks that follow find nothing mounted.
func (c *call) undo(ctx context.Context, teardown func(driver.Driver, context.Context, driver.UnmountRequest) error) error {
	if c.driver == nil {
		return c.config.Host.UnmountAll(ctx, c.point)
	}
	request := driver.UnmountRequest{Handle: c.record.Source.Handle, Path: c.point.Mount(c.config.Root)}
	request.KeepData = c.target != nil && !c.target.Final
	err := teardown(c.driver, ctx, request)
	if err == nil {
		return nil
	}
	quarantined, clearErr := c.config.Host.ClearObstacles(ctx, c.point)
	c.announce(quarantined)
	if driver.Refused(err) && clearErr == nil {
		return c.overrule(ctx, c.undoWithoutMount(ctx, err, func() error { return teardown(c.driver, ctx, request) }))
	}
	if driver.CodeOf(err) != driver.NotFound {
		return c.overrule(ctx, err)
	}
	c.config.Log.Info("the driver does not know the volume, so its teardown ends once the kernel shows no mount",
		"driver", c.record.Source.Driver, "path", request.Path)
	return clearErr
}

// overrule gets past a CSI driver that fails a teardown, once the operator has asked for
// that. The unmount is never lazy, and the checks that the volume is free still follow.
func (c *call) overrule(ctx context.Context, failure error) error {
	_, builtIn := builtin.Lookup(c.record.Source.Driver)
	switch u := c.releasing; {
	case failure == nil || builtIn || u == nil:
		return failure
	case !u.Forgotten:
		return fmt.Errorf("%w; if the driver cannot be mended, run %s --force", failure, model.VolumeCommand("release", u.Workload.Name, u.Workload.Namespace))
	}
	c.config.Log.Warn("the driver fails a teardown, so belay unmounts the volume itself, as it was asked to",
		"driver", c.record.Source.Driver, "path", c.point.Mount(c.config.Root), "error", failure)
	return c.config.Host.UnmountAll(ctx, c.point)
}

// undoWithoutMount gets past a driver that fails a teardown for having nothing to
// unmount, as after a reboot or when the call is a repeat. It repeats the call with
// an empty filesystem mounted. A failure then has another cause, and is returned.
func (c *call) undoWithoutMount(ctx context.Context, refusal error, again func() error) error {
	switch vacancy, err := c.config.Host.StandIn(ctx, c.point); {
	case err != nil || vacancy == Occupied:
		return errors.Join(refusal, err)
	case vacancy == Cleared:
		// The directory is made before the first call and removed after the last, so none is left to undo.
		c.config.Log.Info("the driver fails a teardown that has nothing left to undo, so it ends once the kernel shows no mount",
			"driver", c.record.Source.Driver, "path", c.point.Mount(c.config.Root), "error", refusal)
		return nil
	}
	refusal = again()
	_, err := c.config.Host.UnmountExtras(ctx, c.point)
	return cmp.Or(refusal, err)
}

// free fails while anything else on the node uses the volume.
func (c *call) free(ctx context.Context, staged bool) error {
	seen := c.record.FilesystemsWith(c.outcome.Filesystems...)
	if !c.record.Exclusive() || len(seen) == 0 {
		return nil
	}
	source := c.record.Source
	request := UnusedRequest{Volume: c.point.Volume, Filesystems: seen, Staged: staged, Borrowed: source.Traits().Borrowed}
	if source.Driver == builtin.Dir {
		request.DirName = source.Handle
	}
	// A dead view can be mounted again beside its users, who need the new mount to restart.
	if request.Borrowed && c.record.Dead && c.record.Has(func(t *plan.Target) bool { return !t.Final }) {
		return nil
	}
	return c.config.Host.CheckUnused(ctx, request)
}

func (c *call) clear(ctx context.Context) error {
	quarantined, err := c.config.Host.Clear(ctx, c.point)
	c.announce(quarantined)
	return err
}

func (c *call) announce(quarantined string) {
	if quarantined != "" {
		c.config.Log.Warn("files were found where a mount should have been, and are now in quarantine",
			"from", c.point.Mount(c.config.Root), "to", quarantined)
	}
}
