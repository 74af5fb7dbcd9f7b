package driver

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// Proxy is a driver that hands every call to one function, which may time it, or
// send it to another process or node. That includes the calls of optional
// interfaces, which a struct that embeds a Driver would hide.
type Proxy func(context.Context, *Call) error

// The names of the methods that a proxy may have to tell from the rest.
const (
	CreateName = "create"
	DeleteName = "delete"
)

// The steps that the API has no name for, since no workload waits at them.
const (
	StepReclaim api.Step = "reclaim"
	StepList    api.Step = "list"
)

// The methods that every driver has.
var (
	create      = Define(Method{Name: CreateName, Step: api.StepProvision}, Driver.Create, CreateRequest.subject)
	destroy     = Define(Method{Name: DeleteName, Step: StepReclaim, Destroys: true}, NoResult(Driver.Delete), DeleteRequest.subject)
	attach      = Define(Method{Name: "attach", Step: api.StepAttach}, Driver.Attach, AttachRequest.subject)
	detach      = Define(Method{Name: "detach", Step: api.StepDetach}, NoResult(Driver.Detach), DetachRequest.subject)
	attachments = Define(Method{Name: "list", Step: StepList, ReadOnly: true}, listAttachments, NoSubject)
	stage       = Define(Method{Name: "stage", Step: api.StepStage, Local: true}, NoResult(Driver.Stage), MountRequest.subject)
	unstage     = Define(Method{Name: "unstage", Step: api.StepUnstage, Local: true}, NoResult(Driver.Unstage), UnmountRequest.subject)
	publish     = Define(Method{Name: "publish", Step: api.StepPublish, Local: true}, NoResult(Driver.Publish), MountRequest.subject)
	unpublish   = Define(Method{Name: "unpublish", Step: api.StepUnpublish, Local: true}, NoResult(Driver.Unpublish), UnmountRequest.subject)
)

func listAttachments(d Driver, ctx context.Context, _ None) (map[string][]string, error) { //nolint:revive // it has the shape of a method expression
	return d.Attachments(ctx)
}

// NoSubject is for a method that is about no single volume.
func NoSubject[In any](In) Subject { return Subject{} }

func (r CreateRequest) subject() Subject  { return Subject{r.Name, r.MountOptions, r.Parameters} }
func (r DeleteRequest) subject() Subject  { return Subject{Handle: r.Handle} }
func (r AttachRequest) subject() Subject  { return subjectOf(r.Volume) }
func (r DetachRequest) subject() Subject  { return Subject{Handle: r.Handle} }
func (r MountRequest) subject() Subject   { return subjectOf(r.Volume) }
func (r UnmountRequest) subject() Subject { return Subject{Handle: r.Handle} }

func subjectOf(v model.DriverVolume) Subject { return Subject{v.Handle, v.MountOptions, v.Attributes} }

func errorOf(_ None, err error) error { return err }

// Create implements Driver.
func (p Proxy) Create(ctx context.Context, r CreateRequest) (model.Created, error) {
	return create(ctx, p, r)
}

// Delete implements Driver.
func (p Proxy) Delete(ctx context.Context, r DeleteRequest) error { return errorOf(destroy(ctx, p, r)) }

// Attach implements Driver.
func (p Proxy) Attach(ctx context.Context, r AttachRequest) (map[string]string, error) {
	return attach(ctx, p, r)
}

// Detach implements Driver.
func (p Proxy) Detach(ctx context.Context, r DetachRequest) error { return errorOf(detach(ctx, p, r)) }

// Attachments implements Driver.
func (p Proxy) Attachments(ctx context.Context) (map[string][]string, error) {
	return attachments(ctx, p, None{})
}

// Stage implements Driver.
func (p Proxy) Stage(ctx context.Context, r MountRequest) error { return errorOf(stage(ctx, p, r)) }

// Unstage implements Driver.
func (p Proxy) Unstage(ctx context.Context, r UnmountRequest) error {
	return errorOf(unstage(ctx, p, r))
}

// Publish implements Driver.
func (p Proxy) Publish(ctx context.Context, r MountRequest) error { return errorOf(publish(ctx, p, r)) }

// Unpublish implements Driver.
func (p Proxy) Unpublish(ctx context.Context, r UnmountRequest) error {
	return errorOf(unpublish(ctx, p, r))
}
