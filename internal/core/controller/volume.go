package controller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/core/store"
)

const (
	stepCreate  = "create"
	stepDestroy = "destroy"
)

// newVolume returns the intent to provision a claim's volume, or why there can
// be none yet.
func (v *view) newVolume(d *decision, name string, claim *model.Claim, class *api.Class, user *model.Node) (*model.Volume, string) {
	spec, node := class.Spec, cmp.Or(user, v.nodeNamed(claim.Node))
	traits, builtIn := builtin.Lookup(spec.Driver)
	secrets := expandSecrets(spec.Secrets, name, claim)
	if _, reason := v.controllerOf(spec.Driver, ""); reason != "" {
		return nil, reason
	}
	if reason := v.missingSecret(d, secrets.Provision); reason != "" {
		return nil, reason
	}
	local := v.connected[spec.Driver].Info
	if !local.Provisions {
		return nil, fmt.Sprintf("driver %s cannot make volumes; apply a PersistentVolume for the claim", spec.Driver)
	}
	if node == nil {
		return nil, fmt.Sprintf("there is no node %s", claim.Node)
	}
	there, registered := node.Drivers[spec.Driver]
	if !builtIn && !registered && (user != nil || local.NodeID != "" && node.Name == v.node) {
		return nil, notOnNode(spec.Driver, node.Name)
	}

	provision := &model.Provision{Parameters: withNames(spec, name, claim), Requisite: segments(spec.Topology)}
	if here := []map[string]string{there.Topology}; len(there.Topology) > 0 {
		switch {
		case len(spec.Topology) == 0:
			provision.Requisite, provision.Preferred = here, here
		case reaches(spec.Topology, there.Topology):
			i := slices.IndexFunc(provision.Requisite, func(s map[string]string) bool {
				return reaches(model.TopologyOf([]map[string]string{s}), there.Topology)
			})
			provision.Preferred = provision.Requisite[i : i+1]
		case user != nil:
			return nil, fmt.Sprintf("class %s allows only %s, but node %s has %s; move the workload to such a node",
				class.Name, describeTopology(spec.Topology), node.Name, describeLabels(there.Topology))
		}
	}
	volume := &model.Volume{
		Meta:      api.Meta{Name: name, UID: claim.UID, Created: claim.Created},
		Provision: provision,
		Spec: api.VolumeSpec{
			Class: class.Name, Size: claim.Spec.Size, AccessModes: claim.Spec.AccessModes, Block: claim.Spec.Block,
			FSType: spec.FSType, MountOptions: spec.MountOptions, Reclaim: cmp.Or(spec.Reclaim, api.Retain),
			CSI: &api.CSI{Driver: spec.Driver, Secrets: secrets},
		},
	}
	if traits.NodeLocal {
		volume.Node = node.Name
	}
	return volume, ""
}

// withNames adds the names that drivers fill their templates from. Without them,
// every claim of a class could be given the same directory.
func withNames(class api.ClassSpec, volume string, claim *model.Claim) map[string]string {
	if _, builtIn := builtin.Lookup(class.Driver); builtIn || class.HideNames {
		return class.Parameters
	}
	const prefix = "csi.storage.k8s.io/"
	named := map[string]string{prefix + "pv/name": volume, prefix + "pvc/name": claim.Name, prefix + "pvc/namespace": claim.Namespace}
	maps.Copy(named, class.Parameters)
	return named
}

func notOnNode(name, node string) string {
	return fmt.Sprintf("driver %s is not connected on node %s; start it with its socket in the root's drivers directory", name, node)
}

func expandSecrets(secrets api.StepSecrets, volume string, claim *model.Claim) api.StepSecrets {
	names := strings.NewReplacer("${pv.name}", volume, "${pvc.name}", claim.Name, "${pvc.namespace}", claim.Namespace)
	for _, ref := range []*api.Ref{&secrets.Provision, &secrets.Attach, &secrets.Stage, &secrets.Publish} {
		ref.Namespace, ref.Name = names.Replace(ref.Namespace), names.Replace(ref.Name)
	}
	return secrets
}

// planVolume makes and destroys a volume's data, and removes a deleted volume
// once no claim has it. Its first note is on the volume.
func (v *view) planVolume(key string) decision {
	var d decision
	volume := v.volumes[key]
	deleted, failure := !volume.Deleted.IsZero(), v.failure(key, stepCreate)
	abandoned := volume.Provision != nil && volume.Retained && failure != nil
	now, reason := api.StateAvailable, ""
	switch {
	case deleted && !volume.Destroy && !bound(volume), abandoned && neverMade(failure):
		put := writes{key: nil}
		if volume.InPool() {
			v.relist(put, volume.Node) // any data that is there stays listed
		}
		d.write("remove", put)
	case abandoned && volume.Destroy && volume.Node != "":
		// A built-in volume's handle is its name, so there is no need to make it first.
		next := volume.Made(model.Created{Handle: volume.Name})
		d.write("abandon", writes{key: model.Encode(next)})
	case volume.Provision != nil:
		now, reason = api.StateWaiting, v.create(&d, volume)
	case volume.Destroy:
		reason = v.destroy(&d, volume)
	case deleted:
		reason = "it is still used by " + volume.Claim.String()
	case bound(volume):
		now = api.StateBound
	case volume.Retained:
		now = api.StateRetained
	}
	if deleted {
		now = api.StateDeleting
	}
	reason = cmp.Or(reason, v.failed(key, d.steps...))
	if reason != "" && volume.Destroy && v.mayBeGone(volume) {
		reason += "; if that is gone for good, run " + model.VolumeCommand("forget", volume.Name, volume.Claim.Namespace)
	}
	var users []api.Ref
	if bound(volume) {
		users, d.wake = []api.Ref{volume.Claim}, []string{claimKey(volume.Claim)}
	}
	d.say(key, now, cmp.Or(reason, v.foreign[volumeTopic(sourceOf(volume).ID())]), users...)
	return d
}

// neverMade reports whether a driver has said that the volume does not exist. The
// call is idempotent, so a volume that an earlier one made would have been returned.
func neverMade(failure error) bool {
	code := driver.CodeOf(failure)
	return code == driver.Rejected || code == driver.Exhausted
}

// mayBeGone reports whether the node or the driver that has a volume is out of reach.
func (v *view) mayBeGone(volume *model.Volume) bool {
	if volume.Node == "" {
		return v.connected[volume.Spec.CSI.Driver] == nil
	}
	return v.silent(volume.Node)
}

// create repeats the one request until the driver answers it, since nothing
// else can learn the handle of a volume that it may have made.
func (v *view) create(d *decision, volume *model.Volume) string {
	key, spec := volumeKey(volume.Name), volume.Spec
	controller, reason := v.controllerOf(spec.CSI.Driver, volume.Node)
	if reason = cmp.Or(reason, v.missingSecret(d, spec.CSI.Secrets.Provision)); reason != "" {
		return reason
	}
	record := model.Encode(records.Of(volume, v.identity[model.ClusterKey]))
	d.do(step{name: stepCreate, lane: spec.CSI.Driver + "/controller", read: []string{key},
		locks: []string{layout.VolumeID(spec.CSI.Driver, volume.Name)}, // an earlier term may have a call in flight
		call: func(ctx context.Context, from store.Store) (writes, error) {
			secrets, err := store.ReadSecrets(ctx, from, spec.CSI.Secrets.Provision)
			if err != nil {
				return nil, err
			}
			answer, err := controller.Create(ctx, driver.CreateRequest{
				Name: volume.Name, Size: spec.Size, AccessModes: spec.AccessModes, Block: spec.Block,
				FSType: spec.FSType, MountOptions: spec.MountOptions, Parameters: volume.Provision.Parameters,
				Requisite: volume.Provision.Requisite, Preferred: volume.Provision.Preferred, Secrets: secrets,
				Record: record,
			})
			return writes{key: model.Encode(volume.Made(answer))}, err
		}})
	return ""
}

// destroy deletes a volume's data once nothing else stands for that volume.
func (v *view) destroy(d *decision, volume *model.Volume) string {
	key, source := volumeKey(volume.Name), sourceOf(volume)
	topic := volumeTopic(source.ID())
	d.await = append(d.await, topic)
	controller, reason := v.controllerOf(source.Driver, volume.Node)
	others := slices.DeleteFunc(among(v, v.volumes, topic), func(other *model.Volume) bool { return other.Destroy })
	switch assignments, attachments := among(v, v.assignments, topic), among(v, v.attachments, topic); {
	case v.paused() != "":
		return v.paused()
	case len(assignments) > 0:
		return "it is still used by " + assignments[0].Workload.String()
	case len(attachments) > 0:
		return "it is still attached to node " + attachments[0].Node
	case len(others) > 0:
		return fmt.Sprintf("volume %s is the same volume under another name; delete that first", others[0].Name)
	}
	if reason = cmp.Or(reason, v.missingSecret(d, source.Secrets.Provision)); reason != "" {
		return reason
	}
	d.do(step{name: stepDestroy, lane: source.Driver + "/controller", locks: []string{source.ID()}, read: []string{key},
		call: func(ctx context.Context, from store.Store) (writes, error) {
			secrets, err := store.ReadSecrets(ctx, from, source.Secrets.Provision)
			if err != nil {
				return nil, err
			}
			return writes{key: nil}, controller.Delete(ctx, driver.DeleteRequest{Handle: source.Handle, Secrets: secrets})
		}})
	return ""
}
