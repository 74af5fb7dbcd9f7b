package controller

import (
	"context"
	"fmt"

	"github.com/belay-storage/belay/internal/core/controller/plan"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/core/store"
)

// call makes a step's call. It is the one place where steps become requests.
func call(ctx context.Context, config *Config, d driver.Driver, step plan.Step) (plan.Outcome, error) {
	var outcome plan.Outcome
	args := step.Call
	secrets, err := store.ReadSecrets(ctx, config.Store, args.Secret)
	if err != nil {
		return outcome, err
	}
	switch step.Kind {
	case plan.Create:
		outcome.Created, err = d.Create(ctx, createRequest(args.Volume, args.Cluster, secrets))
	case plan.Expand:
		outcome.Expanded, err = driver.Expand(ctx, d, expandRequest(args, secrets))
	case plan.Destroy:
		err = d.Delete(ctx, deleteRequest(args, secrets))
	case plan.FileGuard:
		_, err = records.FileGuard(ctx, d, records.Of(args.Volume, args.Cluster))
	case plan.Attach:
		outcome.Context, err = d.Attach(ctx, driver.AttachRequest{Volume: args.Source.DriverVolume, NodeID: args.NodeID, Secrets: secrets})
	case plan.Detach, plan.Recheck:
		err = d.Detach(ctx, driver.DetachRequest{Handle: args.Source.Handle, NodeID: args.NodeID, Fenced: args.Fenced, Secrets: secrets})
	case plan.List:
		outcome.Listing, err = d.Attachments(ctx)
	case plan.PowerOff:
		err = config.Fencer.PowerOff(ctx, args.Node)
	case plan.Write, plan.Begin, plan.Renew:
		fallthrough
	default:
		// To return no error would record a call that was never made.
		err = fmt.Errorf("there is no call for a step of kind %q", step.Kind)
	}
	return outcome, err
}

func createRequest(volume *model.Volume, cluster *model.Cluster, secrets model.Secrets) driver.CreateRequest {
	spec, provision := volume.Spec, volume.Provision
	request := driver.CreateRequest{
		Name: volume.Name, Size: spec.Size, AccessModes: spec.AccessModes, Block: spec.Block,
		FSType: spec.FSType, MountOptions: spec.MountOptions, Parameters: provision.Parameters,
		Requisite: provision.Requisite, Preferred: provision.Preferred, Secrets: secrets,
		Undelete: provision.Undelete,
	}
	// A volume that was applied by hand comes back from the trash as it was, with no record.
	if provision.Undelete == nil || model.Provisioned(volume.Name) {
		request.Record = model.Encode(records.Of(volume, cluster))
	}
	return request
}

func deleteRequest(args *plan.Call, secrets model.Secrets) driver.DeleteRequest {
	request := driver.DeleteRequest{Handle: args.Source.Handle, Secrets: secrets, Guard: args.Volume.Guard}
	if args.Trash {
		trashed := records.Trashed{Record: records.Of(args.Volume, args.Cluster), Claim: args.Claim}
		// Among these is the owner of a volume that has never been mounted.
		trashed.Volume.Labels, trashed.Volume.Annotations = args.Volume.Labels, args.Volume.Annotations
		request.Trash = model.Encode(trashed)
	}
	return request
}

func expandRequest(args *plan.Call, secrets model.Secrets) driver.ExpandRequest {
	request := driver.ExpandRequest{Volume: args.Source.DriverVolume, Size: args.Size, KeepTrash: args.KeepTrash, Secrets: secrets}
	if model.Provisioned(args.Volume.Name) && !args.Volume.Unrecorded {
		request.Record = model.Encode(records.Of(args.Volume, args.Cluster))
	}
	return request
}
