package model

import (
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
)

// Cluster identifies a store.
type Cluster struct {
	Format int `json:"format"`
	// Name goes into the names of provisioned volumes. It outlives the store,
	// because each root remembers it.
	Name string `json:"name"`
	// Store is random, so that a new store is never taken for the old one.
	Store string `json:"store"`
	// Epoch is the latest that was begun. Paused is set from when a node finds
	// that another is needed until every node's object has that one.
	Epoch  string `json:"epoch,omitempty"`
	Paused bool   `json:"paused,omitempty"`
	// Importer is the root that is still copying its own store into this one.
	Importer string `json:"importer,omitempty"`
	// Relisting is set from when the format rises until every node has the mark Unlisted.
	Relisting bool `json:"relisting,omitempty"`
}

// Node is what the cluster knows of one node.
type Node struct {
	api.Meta
	// Root identifies the one root that may use the node's name.
	Root string `json:"root"`
	// Boot and Drivers are written by the node.
	Boot    string                `json:"boot"`
	Drivers map[string]DriverInfo `json:"drivers,omitempty"`
	// Epoch is set, at every node, after the store was found to be older than
	// what the nodes have done. Reported is the last epoch for which the node
	// has stated its holds. While they differ anywhere, nothing is attached,
	// detached or reclaimed.
	Epoch    string `json:"epoch,omitempty"`
	Reported string `json:"reported,omitempty"`
	// Stopped is set while belay is stopped cleanly there. Its workloads may
	// well be running, so the controller never fences such a node.
	Stopped bool `json:"stopped,omitempty"`
	// Unlisted is above zero while the node may have data or records that the
	// store lacks. No claim is given a new volume there until the node has listed
	// them. It counts up, so that a listing answers only the requests before it.
	Unlisted int `json:"unlisted,omitempty"`
	// Pools has, by ID, each pool that the last listing looked for, and why it could not
	// be read, or an empty string. The default pool is left out while it can be read.
	Pools map[string]string `json:"pools,omitempty"`
	// Doubted is set from when the store is new or restored until the node's next listing.
	Doubted bool `json:"doubted,omitempty"`
	// Unseen has the IDs of the pools that no listing has read since then. Any claim
	// may have its data in one of them.
	Unseen []string `json:"unseen,omitempty"`
	// Drained takes the node's workloads off it, and gives it no others.
	Drained bool `json:"drained,omitempty"`
	// Fence blocks new holds from the moment that a fence is intended.
	Fence *Fence `json:"fence,omitempty"`
	// Term counts the fences that were carried out. An assignment, attachment or
	// journal record of an earlier term is void, also after a resume.
	Term uint64 `json:"term,omitempty"`
}

// Reporting reports whether the node has yet to state its holds.
func (n *Node) Reporting() bool { return n.Epoch != n.Reported }

// LacksPool reports whether the last listing could not read some pool.
func (n *Node) LacksPool() bool {
	for _, reason := range n.Pools {
		if reason != "" {
			return true
		}
	}
	return false
}

// Doubts reports whether the store may have lost track of what is in a pool of the node.
func (n *Node) Doubts(pool string) bool { return n.Doubted || slices.Contains(n.Unseen, pool) }

// Off reports whether a fence of the node has been carried out.
func (n *Node) Off() bool { return n.Fence != nil && n.Fence.Done }

// OffInEpoch reports whether that was in the present epoch. A fence from a backup
// proves nothing, since the node may have been resumed after it.
func (n *Node) OffInEpoch() bool { return n.Off() && n.Fence.Epoch == n.Epoch }

// Fenced returns the node after a fence has been carried out.
func (n *Node) Fenced(by string, at time.Time) Node {
	next := *n
	if !n.OffInEpoch() {
		next.Fence, next.Term = &Fence{By: by, At: at, Done: true, Epoch: n.Epoch}, n.Term+1
	}
	return next
}

// Fence records who said that a node is off, or is about to be.
type Fence struct {
	By string    `json:"by"`
	At time.Time `json:"at"`
	// Done is set once the node is known to be off.
	Done bool `json:"done,omitempty"`
	// Epoch is the node's, when that became known.
	Epoch string `json:"epoch,omitempty"`
}

// Claim is a stored claim.
type Claim struct {
	api.Meta
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Spec        api.ClaimSpec     `json:"spec"`
	// Node is where the claim was applied. A node-local volume is made there
	// unless a workload wants it elsewhere.
	Node string `json:"node"`
	// Volume is set by the controller, together with that volume's Claim.
	Volume string `json:"volume,omitempty"`
	// FileProtects is set if the watched file that declares the claim asks for protection.
	// The annotation cannot tell, since it outlasts its removal from the file.
	FileProtects bool `json:"fileProtects,omitempty"`
	// Resized is the size that a resize asked for. Spec keeps the one that was
	// declared, so that its manifest still applies unchanged.
	Resized int64 `json:"resized,omitempty"`
	// Met is the last request that the volume met before a larger one was made.
	Met *Sizes `json:"met,omitempty"`
	// Refused is set by the controller, and cleared by the next request for a size.
	Refused *Refusal `json:"refused,omitempty"`
}

// Volume is a stored persistent volume.
type Volume struct {
	api.Meta
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Spec        api.VolumeSpec    `json:"spec"`
	// Claim is the claim that has the volume or, if Retained, that last had it.
	Claim    api.Ref `json:"claim,omitzero"`
	Retained bool    `json:"retained,omitempty"`
	// Renamed rises whenever Claim is replaced, so that of the store and the volume's
	// record, the one with the higher count has the later name.
	Renamed int `json:"renamed,omitempty"`
	// Node is the node that a node-local volume is on, once that is settled.
	Node string `json:"node,omitempty"`
	// Provision is set, and the handle is empty, while the driver may or may not
	// have made the volume.
	Provision *Provision `json:"provision,omitempty"`
	// Destroy says that the data is to be deleted. Only a new epoch, or the volume's
	// record, takes it back. With SkipTrash, the data does not wait in the trash.
	Destroy   bool `json:"destroy,omitempty"`
	SkipTrash bool `json:"skipTrash,omitempty"`
	// GuardUnfiled is set while the volume's record may lack a change to Guard, or a rename.
	Guard        Guard `json:"guard,omitzero"`
	GuardUnfiled bool  `json:"guardUnfiled,omitempty"`
	// Unrecorded is set for a volume that was found without its record. Its spec
	// is a guess, so the claim that binds it repeats the create call under its name.
	Unrecorded bool `json:"unrecorded,omitempty"`
	// ClaimLost is set if it was found so after the store was lost or restored, with
	// nothing to name its claim. It may then be the data of any claim on its node.
	ClaimLost bool `json:"claimLost,omitempty"`
	// TooSmall is set if the driver made less than the claim asked for.
	TooSmall bool `json:"tooSmall,omitempty"`
	// Growth is set once the volume has grown.
	Growth *Growth `json:"growth,omitempty"`
}

// Provision is what a volume's spec lacks to repeat its create call exactly.
type Provision struct {
	Parameters map[string]string   `json:"parameters,omitempty"`
	Requisite  []map[string]string `json:"requisite,omitempty"`
	Preferred  []map[string]string `json:"preferred,omitempty"`
	Undelete   *Undeletion         `json:"undelete,omitempty"`
}

// Source is a volume with all that is needed to set it up and to undo that,
// so that it outlives the objects it was resolved from.
type Source struct {
	DriverVolume
	// Name is the persistent volume's, and empty for a workload's own volume.
	Name string `json:"name,omitempty"`
	// Claim is the one that had it, so that a new store binds the two again.
	Claim   api.Ref         `json:"claim,omitzero"`
	Secrets api.StepSecrets `json:"secrets,omitzero"`
}

// ID identifies the volume.
func (s Source) ID() string { return layout.VolumeID(s.Driver, s.Handle) }

// Inline reports whether the volume exists only for one workload.
func (s Source) Inline() bool { return s.Name == "" }

// Traits returns the traits of the volume's driver.
func (s Source) Traits() builtin.Traits {
	traits, _ := builtin.Lookup(s.Driver)
	return traits
}

// Assignment is the controller's word to a node about one workload. A node
// sets up what an assignment lists, and tears it down only when the assignment
// says so: one that is absent means nothing.
type Assignment struct {
	Node     string  `json:"node"`
	Workload api.Ref `json:"workload"`
	UID      string  `json:"uid"`
	Term     uint64  `json:"term,omitempty"`
	// Owner is the workload's. Only its node can tell when that has ended.
	Owner *api.Owner `json:"owner,omitempty"`
	// Edition is that of the workload which Uses follows.
	Edition int64 `json:"edition,omitempty"`
	// Uses grows as the workload's volumes are resolved.
	Uses []Use `json:"uses,omitempty"`
	// Release is the controller's mark, and Released the node's answer once it
	// has finished. Only an assignment with kept uses goes on from there.
	Release  bool `json:"release,omitempty"`
	Released bool `json:"released,omitempty"`
}

// Parked reports whether all is released, and only kept data is left.
func (a *Assignment) Parked() bool {
	return a.Released && len(a.Uses) > 0 && !slices.ContainsFunc(a.Uses, func(use Use) bool { return !use.Keep })
}

// Use is one volume of a workload. Only its revisions, marks, size and subPaths can change.
type Use struct {
	Name   string `json:"name"`
	Source Source `json:"source"`
	// Credentials is the latest revision among the source's secrets. A change
	// ends the node's backoff.
	Credentials Revision `json:"credentials,omitempty"`
	// Size is the volume's NodeSize.
	Size int64 `json:"size,omitempty"`
	// Edition is the workload's latest that changed this volume.
	Edition int64 `json:"edition,omitempty"`
	// Leaving asks the node to release this use alone. The node answers by taking
	// it out of the assignment.
	Leaving bool `json:"leaving,omitempty"`
	// Grow has the annotations by which the node grows the volume before it is full.
	Grow map[string]string `json:"grow,omitempty"`
	// Keep spares an emptyDir's data when the assignment is released, because the
	// workload still declares it.
	Keep bool `json:"keep,omitempty"`
	// KeptFrom is the UID that the workload had when the data was kept.
	KeptFrom string `json:"keptFrom,omitempty"`
	// Owner is due to the top directory of a new volume, as UID:GID.
	Owner string `json:"owner,omitempty"`
	// Forgotten is the operator's word that the driver is gone for good, so that
	// the node unmounts the volume without it.
	Forgotten bool `json:"forgotten,omitempty"`
	Publish
}

// Publish is how a volume is presented to one workload.
type Publish struct {
	ReadOnly bool     `json:"readOnly,omitempty"`
	SubPaths []string `json:"subPaths,omitempty"`
	// Attributes are added to the volume's for the publish.
	Attributes map[string]string `json:"attributes,omitempty"`
	Files      *Files            `json:"files,omitempty"`
	Republish  bool              `json:"republish,omitempty"`
	// Group is the workload's fsGroup. A driver that can apply it does; if it
	// cannot, belay does when Chown is set.
	Group       *int64 `json:"group,omitempty"`
	Chown       bool   `json:"chown,omitempty"`
	GroupAlways bool   `json:"groupAlways,omitempty"`
	// Label is the workload's SELinux label. With LabelByMount it is a mount
	// option; with Relabel it is put on the files of a mount that lacks it.
	Label        string `json:"label,omitempty"`
	LabelByMount bool   `json:"labelByMount,omitempty"`
	Relabel      bool   `json:"relabel,omitempty"`
}

// Files says which secret or config map fills a volume. It holds no values.
type Files struct {
	api.Files
	From api.Ref `json:"from"`
	// Revision is From's, and zero while it is absent.
	Revision Revision `json:"revision,omitempty"`
}

// Phase is how far an attachment has come.
type Phase string

// The phases. In each of them the volume may be attached.
const (
	Attaching Phase = "attaching"
	Attached  Phase = "attached"
	Detaching Phase = "detaching"
)

// Attachment records that a volume may be attached to a node. Every volume
// that is not node-local has one, also if its driver has no attach step.
type Attachment struct {
	Node   string `json:"node"`
	Source Source `json:"source"`
	// NodeID is the node's name at the driver, and empty if there is no attach
	// step to undo.
	NodeID string `json:"nodeID,omitempty"`
	Phase  Phase  `json:"phase"`
	Term   uint64 `json:"term,omitempty"`
	// Context is the driver's answer to the attach. It may name a device, so it
	// holds only for the node's Boot and the Epoch in which it was given.
	Context map[string]string `json:"context,omitempty"`
	Boot    string            `json:"boot,omitempty"`
	Epoch   string            `json:"epoch,omitempty"`
	// Held is the node's hold. Setting it and entering Detaching are both
	// compare-and-swaps on this object, so only one of them can win.
	Held bool `json:"held,omitempty"`
	// Unsure is set if an attach was never answered, and so may yet land.
	Unsure bool `json:"unsure,omitempty"`
	// Forgotten is as in Use: the detach is given up if it cannot be made.
	Forgotten bool `json:"forgotten,omitempty"`
}

// Tombstone follows an unsure attachment. Until it expires, each audit repeats
// the detach.
type Tombstone struct {
	Node   string    `json:"node"`
	NodeID string    `json:"nodeID"`
	Source Source    `json:"source"`
	Fenced bool      `json:"fenced,omitempty"`
	Until  time.Time `json:"until"`
}

// CurrentFor reports whether the node may rely on the attachment.
func (a *Attachment) CurrentFor(node *Node) bool {
	return a.Phase == Attached && a.Boot == node.Boot && a.Epoch == node.Epoch
}
