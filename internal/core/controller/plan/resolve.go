package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// resolver turns a workload's volumes into uses, and adds to the step that
// assigns them the keys that it depends on.
type resolver struct {
	*planner
	step     Step
	workload *api.Workload
	node     *model.Node
}

// resolve returns the use, or the step at which the volume waits and why.
func (r *resolver) resolve(volume api.WorkloadVolume) (model.Use, api.Step, string) {
	use := model.Use{Name: volume.Name, Edition: r.workload.Edits[volume.Name].Changed}
	use.ReadOnly = volume.ReadOnly
	if volume.Claim != "" {
		source, reason := r.claimed(volume)
		if reason != "" {
			return use, api.StepProvision, reason
		}
		use.Source = source
		if reason := r.admit(volume, use.Source); reason != "" {
			return use, api.StepAttach, reason
		}
	} else {
		use.Source = inlineSource(r.workload, volume)
	}
	if from, files := filesOf(r.workload, volume); files != nil {
		if !r.data.has(model.Key(from)) && !files.Optional {
			return use, api.StepPublish, from.String() + " does not exist; apply it"
		}
		use.ReadOnly, use.Files = true, &model.Files{Files: *files, From: from}
	}
	secrets, settings := use.Source.Secrets, r.settingsOf(use.Source.Driver)
	if reason := r.missingSecret(secrets.Attach, secrets.Stage, secrets.Publish); reason != "" {
		return use, api.StepPublish, reason
	}
	if reason := cmp.Or(unsupported(settings, use.Source), r.misused(volume.Name, use.Source), impossibleMode(r.workload.Spec, use)); reason != "" {
		return use, api.StepPublish, r.refuse(reason)
	}
	r.step.Reads = append(r.step.Reads, secretKeys(secrets.Attach, secrets.Stage, secrets.Publish)...)
	setPublish(r.workload, &use, settings)
	return use, "", ""
}

// claimed returns the volume of a claim. A node-local volume that has no node yet
// is tied to this one, in the same write as the assignment.
func (r *resolver) claimed(volume api.WorkloadVolume) (model.Source, string) {
	ref := api.Ref{Kind: api.KindClaim, Namespace: r.workload.Namespace, Name: volume.Claim}
	claim := r.claims.get(model.Key(ref))
	if claim == nil {
		return model.Source{}, ref.String() + " does not exist; apply it"
	}
	bound := r.boundTo(claim)
	if bound == nil || bound.Provision != nil || bound.Destroy || bound.TooSmall {
		return model.Source{}, explain(ref.String(), cmp.Or(r.claimReasons[model.Key(ref)], "waiting for its volume"))
	}
	if g := r.growthOf(claim, bound); g != nil && g.first {
		return model.Source{}, explain(ref.String(), growingTo(g.Size))
	}
	r.step.Reads = append(r.step.Reads, model.Key(ref), volumeKey(bound.Name))
	pinned := *bound
	if SourceOf(bound).Traits().NodeLocal {
		pinned.Node = cmp.Or(bound.Node, r.node.Name)
	}
	switch reason := Unreachable(&pinned, r.node); {
	case reason != "" && pinned.Node != "":
		return model.Source{}, r.refuse(reason)
	case reason != "":
		return model.Source{}, reason // the node's driver may yet say where it is
	}
	if pinned.Node != bound.Node {
		r.step.Writes[volumeKey(bound.Name)] = model.Encode(pinned)
	}
	source := SourceOf(&pinned)
	source.Access = accessOf(claim.Spec.AccessModes)
	source.ReadOnly = source.ReadOnly || source.Access == api.ReadOnlyMany
	return r.asMounted(source), ""
}

// admit keeps a ReadWriteOncePod volume to one workload, whatever names it.
func (r *resolver) admit(volume api.WorkloadVolume, source model.Source) string {
	id := source.ID()
	single := source.Access == api.ReadWriteOncePod
	// Where two objects name one volume, the other's claim may be ReadWriteOncePod.
	if !single && len(r.volumes.linkedTo(volumeTopic(id))) <= 1 {
		return ""
	}
	r.step.Locks = append(r.step.Locks, volumeTopic(id))
	for _, a := range r.assignments.linkedTo(volumeTopic(id)) {
		own := a.UID == r.workload.UID && a.Workload.Name == r.workload.Name && a.Node == r.node.Name
		exclusive := slices.ContainsFunc(a.Uses, func(use model.Use) bool {
			return use.Source.ID() == id && (single || use.Source.Access == api.ReadWriteOncePod)
		})
		if exclusive && !own && !a.Released && !r.fencedSince(a.Node, a.Term) {
			r.await(volumeTopic(id), model.NodeKey(a.Node))
			return fmt.Sprintf("claim %s is ReadWriteOncePod, and %s on node %s has its volume", volume.Claim, a.Workload, a.Node) + r.silentHint(a.Node)
		}
	}
	return ""
}

// unsupported refuses a use that the driver's settings rule out.
func unsupported(settings api.DriverSpec, source model.Source) string {
	const fix = "; add it to the CSIDriver's volumeLifecycleModes if the driver has it"
	switch {
	case source.Inline() && settings.NoInline:
		return "driver " + source.Driver + " does not list the mode Ephemeral" + fix
	case !source.Inline() && settings.NoPersistent:
		return "driver " + source.Driver + " does not list the mode Persistent" + fix
	default:
		return ""
	}
}

// misused refuses to mount a block device, or to hand over a filesystem as one.
func (r *resolver) misused(name string, source model.Source) string {
	for _, mount := range r.workload.Spec.Mounts {
		switch {
		case mount.Volume != name || mount.Device == source.Block:
		case source.Block:
			return "the volume is a raw block device; name it under volumeDevices, not volumeMounts"
		default:
			return "the volume is a filesystem; name it under volumeMounts, not volumeDevices"
		}
	}
	return ""
}
