package apiserver

import (
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// shownVolume is the volume that an object stands for, and the fields of the
// object's status that describe it.
type shownVolume struct {
	// load returns a volume with no name if the object has none.
	load func(reader) (model.Volume, error)
	// isDir is set if the volume is known, without a read, to be of class dir.
	isDir bool

	status     *api.Status
	usage      **api.Usage
	thin       *bool
	lostWrites *time.Time
}

func volumeOfClaim(claim *api.Claim) shownVolume {
	s := &claim.Status
	return shownVolume{
		isDir: s.Class == api.ClassDir, status: &s.Status, usage: &s.Usage, thin: &s.Thin, lostWrites: &s.LostWrites,
		load: func(r reader) (model.Volume, error) {
			found, err := r.volumeOf(model.Claim{Volume: s.Volume})
			return found.object, err
		},
	}
}

func volumeItself(volume *api.Volume) shownVolume {
	s := &volume.Status
	return shownVolume{
		status: &s.Status, usage: &s.Usage, thin: &s.Thin, lostWrites: &s.LostWrites,
		load: func(reader) (model.Volume, error) {
			stored := model.Volume{Meta: volume.Meta, Spec: volume.Spec, Node: s.Node}
			if s.State == api.StateWaiting {
				stored.Provision = new(model.Provision)
			}
			return stored, nil
		},
	}
}
