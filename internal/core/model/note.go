package model

import (
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/scrub"
)

// NoConsumer is the reason of a claim that is provisioned only once a workload
// uses it. Nobody who awaits the claim waits for that.
const NoConsumer = "waiting for a workload to use it"

// Note is one statement about an object, filed under its key in the store.
// The controller writes the notes of declared objects and attachments; a node
// writes those of its assignments, and also of a workload that it has mounts
// for and no assignment.
type Note struct {
	api.Status
	// Revision is that of the key when the note was made. A note that is older
	// than the object says nothing about the object as it is now.
	Revision Revision `json:"revision,omitempty"`
	// UID is the workload's, in a note on an assignment.
	UID string `json:"uid,omitempty"`
	// Edition is the assignment's, in such a note.
	Edition int64 `json:"edition,omitempty"`
	// Volumes is, in an assignment's note, each volume that the node knows of.
	// In a workload's note it is those that are not yet assigned.
	Volumes []VolumeNote `json:"volumes,omitempty"`
	// Growth is set in a claim's note while its driver has yet to grow its volume.
	Growth *api.Growth `json:"growth,omitempty"`

	// Pools is a node's pools, as it last measured them.
	Pools []api.Pool `json:"pools,omitempty"`
	// Ungrown says, by the volume's name, why a node does not grow one that should grow by itself.
	Ungrown map[string]api.Growth `json:"ungrown,omitempty"`
}

// Scrubbed returns the note without what looks like a secret.
func (n Note) Scrubbed() Note {
	n.Reason, n.Volumes, n.Events = scrub.Text(n.Reason), slices.Clone(n.Volumes), slices.Clone(n.Events)
	for i := range n.Volumes {
		n.Volumes[i].Reason = scrub.Text(n.Volumes[i].Reason)
		n.Volumes[i].Growth = scrubbedGrowth(n.Volumes[i].Growth)
	}
	n.Growth = scrubbedGrowth(n.Growth)
	for i := range n.Events {
		n.Events[i].Message = scrub.Text(n.Events[i].Message)
	}
	return n
}

func scrubbedGrowth(growth *api.Growth) *api.Growth {
	if growth == nil {
		return nil
	}
	return &api.Growth{State: growth.State, Size: growth.Size, Reason: scrub.Text(growth.Reason)}
}

// VolumeNote is a statement about one volume of a workload.
type VolumeNote struct {
	api.WorkloadVolumeStatus
	// ID is the volume's. At the steps attach and detach, the reason is in the
	// note on its attachment.
	ID string `json:"id,omitempty"`
	// Content is the revision of the secret or config map that the volume shows.
	Content Revision `json:"content,omitempty"`
	// Size is what the node has grown the volume to, and Growth is set while more is due.
	Size   int64       `json:"size,omitempty"`
	Growth *api.Growth `json:"growth,omitempty"`
}
