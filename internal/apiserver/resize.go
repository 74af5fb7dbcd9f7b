package apiserver

import (
	"cmp"
	"context"
	"strconv"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/model"
)

// ResizeVolume asks for a claim's volume to have that many bytes. It leaves the size
// that was declared for the claim as it is, so the claim's manifest still applies.
func (s *Service) ResizeVolume(ctx context.Context, namespace, name string, size int64) ([]api.Change, error) {
	ref, err := checkRef(api.Ref{Kind: api.KindClaim, Namespace: namespace, Name: name})
	if err != nil {
		return nil, err
	}
	if size <= 0 {
		return nil, refuse(api.CodeInvalid, ref, "the size must be above zero")
	}
	return s.transact(ctx, false, func(t *txn) error { return t.resize(ref, size) })
}

func (s *Service) serveResize(x *exchange) error {
	size, err := strconv.ParseInt(x.query.Get("size"), 10, 64)
	if err != nil {
		return refuse(api.CodeInvalid, api.Ref{}, "size is %.64q; write a number of bytes", x.query.Get("size"))
	}
	changes, err := s.ResizeVolume(x.r.Context(), x.query.Get("namespace"), x.query.Get("name"), size)
	return answer(x, api.List[api.Change]{Items: changes}, err)
}

func (t *txn) resize(ref api.Ref, size int64) error {
	found, err := load[model.Claim](t.reader, model.Key(ref))
	if err != nil {
		return err
	}
	claim := found.object
	volume, err := t.volumeOf(claim)
	switch {
	case err != nil:
		return err
	case !found.exists():
		return t.errNoClaim(ref)
	case !claim.Deleted.IsZero():
		return refuse(api.CodeConflict, ref, "is being deleted; apply it again to keep it, and resize it then")
	case !isMade(volume):
		return refuse(api.CodeConflict, ref, "has no volume to grow; `belay get claims` says why")
	}
	r, err := t.resizing(&claim, volume, size)
	if err != nil {
		return err
	}
	met := r.met()
	if size < r.volume.Spec.Size && size != max(met.Declared, met.Resized) {
		return r.errSmaller(size)
	}
	next := model.Sizes{Declared: claim.Spec.Size, Resized: size}
	if size < next.Declared { // it takes back a declared size that was never met
		if claim.Manifest != "" {
			return notYours(ref, claim.Manifest)
		}
		next.Declared = met.Declared
	}
	if size == next.Declared {
		next.Resized = 0
	}
	if err := r.ask(next); err != nil {
		return err
	}
	change := api.Change{Ref: ref, Action: api.Unchanged, GrowsFrom: r.volume.Spec.Size, GrowsTo: size}
	if value := encode(claim); string(value) != string(encode(found.object)) {
		change.Action = api.Configured
		t.write(found.Entry, value)
	}
	t.changes = append(t.changes, change)
	return nil
}

// errNoClaim says how to grow the retained volume that has the name, if there is one.
func (r reader) errNoClaim(ref api.Ref) error {
	volume, err := r.findChecked(ref)
	if err != nil || !volume.Retained || volume.Claim.Name == "" {
		return notFound(ref)
	}
	return refuse(api.CodeNotFound, ref, "does not exist, but its volume of %s is retained; to have that back and grow it, run %s --size SIZE",
		bytesize.Format(volume.Spec.Size), model.VolumeCommand("create", volume.Claim.Name, volume.Claim.Namespace))
}

// isMade reports whether a claim has a volume that its workloads can use.
func isMade(volume stored[model.Volume]) bool {
	return volume.exists() && volume.object.Provision == nil && !volume.object.TooSmall
}

// declareSize gives a stored claim the size that is applied for it, and reports whether
// its volume is to grow. The size that was declared before always applies again, however
// far the volume has grown since. A claim whose volume is not made is left alone.
func (a *application) declareSize(claim *model.Claim, size int64) (bool, error) {
	// Applying a refused size by hand asks again.
	again := claim.IsRefused() && a.Manifest == "" && claim.Manifest == ""
	if size == claim.Spec.Size && !again {
		return false, nil
	}
	volume, err := a.volumeOf(*claim)
	if err != nil || !isMade(volume) {
		return false, err
	}
	r, err := a.resizing(claim, volume, size)
	if err != nil {
		return false, err
	}
	// Only a request that was not met can be lowered, and only as far as the last that was.
	if size < claim.Spec.Size && size < r.met().Declared {
		refusal := r.errSmaller(size)
		refusal.Field = "spec.resources.requests.storage"
		return false, refusal
	}
	next := model.Sizes{Declared: size, Resized: claim.Resized}
	if r.takenBack {
		next.Resized = r.met().Resized
	}
	err = r.ask(next)
	return claim.Exceeds(&r.volume), err
}

// resizing is a change to the size that a claim asks for.
type resizing struct {
	*txn
	claim  *model.Claim
	volume model.Volume
	// takenBack is set if the volume has lost a size that its nodes refused.
	takenBack bool
}

// resizing begins a change of a claim's size. A driver that grows a volume only on its
// nodes may refuse after the store has the new size. Any other size then takes that back.
func (t *txn) resizing(claim *model.Claim, volume stored[model.Volume], size int64) (*resizing, error) {
	t.relyOn(volume.Entry)
	r := &resizing{txn: t, claim: claim, volume: volume.object}
	if grown := r.volume.Growth; grown == nil || !grown.OnlyOnNode || size == r.volume.Spec.Size {
		return r, nil
	}
	growth, err := t.growthOnNodes(claim, &r.volume)
	if growth != nil && growth.State == api.GrowthFailed {
		r.volume.Spec.Size, r.takenBack = r.volume.Growth.From, true
		t.write(volume.Entry, encode(r.volume))
	}
	return r, err
}

// met is the last request that the volume has met.
func (r *resizing) met() model.Sizes {
	switch {
	case !r.claim.Exceeds(&r.volume):
		return model.Sizes{Declared: r.claim.Spec.Size, Resized: r.claim.Resized}
	case r.claim.Met != nil:
		return *r.claim.Met
	default: // the claim has asked for more ever since it was given its retained volume
		return model.Sizes{Declared: r.volume.Spec.Size}
	}
}

// ask changes the claim's request, unless the volume would have to grow and may not.
func (r *resizing) ask(next model.Sizes) error {
	claim, met := r.claim, r.met()
	if next == (model.Sizes{Declared: claim.Spec.Size, Resized: claim.Resized}) && claim.Refused == nil {
		return nil
	}
	if err := r.need(model.GrownVolumes, claim.Ref(api.KindClaim)); err != nil {
		return err
	}
	if size := max(next.Declared, next.Resized); size > r.volume.Spec.Size && next != met {
		if err := r.checkMayGrow(size); err != nil {
			return err
		}
		claim.Met = &met
	}
	claim.Spec.Size, claim.Resized, claim.Refused = next.Declared, next.Resized, nil
	return nil
}

func (r *resizing) checkMayGrow(size int64) error {
	ref, cannot := r.claim.Ref(api.KindClaim), "cannot grow to "+bytesize.Format(size)
	if r.volume.Spec.CSI == nil {
		return refuse(api.CodeConflict, ref, "%s: belay does not set the size of a hostPath, local or nfs volume; give what holds it more room", cannot)
	}
	if r.volume.Spec.Class == "" {
		return nil
	}
	class, err := load[api.Class](r.reader, model.Key(api.Ref{Kind: api.KindClass, Name: r.volume.Spec.Class}))
	if written := r.Put[class.Key]; err == nil && written != nil { // it is applied with the claim
		class.Value = written
		class, err = decode[api.Class](class.Entry)
	}
	if err == nil && class.object.Spec.NoExpansion {
		return refuse(api.CodeConflict, ref, "%s: class %s has allowVolumeExpansion: false; apply the class with true first", cannot, class.object.Name)
	}
	return err
}

func (r *resizing) errSmaller(size int64) *api.Error {
	return refuse(api.CodeInvalid, r.claim.Ref(api.KindClaim),
		"%s is smaller than its volume, which has %s and cannot shrink; ask for that or more, or copy the data to a smaller claim",
		bytesize.Format(size), bytesize.Format(max(r.volume.Spec.Size, r.met().Declared)))
}

// takeExpandSecrets lets the secrets for growing change, since format 1 did not store them.
func takeExpandSecrets(stored *api.StepSecrets, next api.StepSecrets) {
	stored.Expand, stored.NodeExpand = next.Expand, next.NodeExpand
}

// followGrowth lets a volume's manifest apply as before once the volume has grown.
func followGrowth(volume *model.Volume, next *api.VolumeSpec) {
	if volume.Growth != nil && next.Size <= volume.Spec.Size {
		next.Size = volume.Spec.Size
	}
	if volume.Spec.CSI == nil || next.CSI == nil {
		return
	}
	// One that names no such secret keeps those that came from its class.
	stored, given := &volume.Spec.CSI.Secrets, &next.CSI.Secrets
	given.Expand, given.NodeExpand = cmp.Or(given.Expand, stored.Expand), cmp.Or(given.NodeExpand, stored.NodeExpand)
	takeExpandSecrets(stored, *given)
}
