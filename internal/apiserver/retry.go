package apiserver

import (
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// refusalOf returns the reason of an object that is refused as it is stored now, or "".
func (r reader) refusalOf(ref api.Ref) string {
	note, _ := r.note(model.Key(ref))
	if !note.Refused {
		return ""
	}
	if entry, err := r.get(model.Key(ref)); err != nil || entry.Value == nil || note.Revision < entry.Revision {
		return ""
	}
	return note.Reason
}

// restart lets a claim whose volume was never made begin again, and reports whether
// it could. A volume that was asked for is left to settle as if the claim had been
// deleted: it goes once its driver declines, and is retained if it is made after all.
func (a *application) restart(claim *model.Claim) (bool, error) {
	volume, err := a.volumeOf(*claim)
	switch {
	case err != nil || claim.Volume == "":
		return err == nil, err
	case volume.object.Provision == nil || !volume.object.Deleted.IsZero():
		return false, nil
	}
	volume.object.Retained = true
	a.write(volume.Entry, encode(volume.object))
	claim.Volume, claim.UID = "", newUID() // a volume's name follows from the UID, and is never used again
	return true, nil
}

// retryClaim has a refused claim tried afresh, since the user may have removed the cause.
// The write makes its note out of date, so that no wait ends on the old refusal.
func (a *application) retryClaim(ref api.Ref) error {
	if a.Manifest != "" || a.Put[model.Key(ref)] != nil || a.refusalOf(ref) == "" {
		return nil
	}
	claim, err := load[model.Claim](a.reader, model.Key(ref))
	if err != nil || !claim.exists() || !claim.object.Deleted.IsZero() {
		return err
	}
	if _, err := a.restart(&claim.object); err != nil {
		return err
	}
	a.write(claim.Entry, encode(claim.object))
	return nil
}

// retryWorkload is retryClaim for a workload and for the claims that it uses.
func (a *application) retryWorkload(workload api.Workload) error {
	for _, volume := range workload.Spec.Volumes {
		if ref, _ := sourceOf(workload.Namespace, volume); ref.Kind == api.KindClaim {
			if err := a.retryClaim(ref); err != nil {
				return err
			}
		}
	}
	key := model.Key(workload.Ref(api.KindWorkload))
	if a.Manifest != "" || a.Put[key] != nil {
		return nil
	}
	note, _ := a.note(key)
	if !slices.ContainsFunc(note.Volumes, func(v model.VolumeNote) bool { return v.Refused }) {
		return nil
	}
	entry, err := a.get(key)
	if err == nil {
		a.write(entry, entry.Value)
	}
	return err
}
