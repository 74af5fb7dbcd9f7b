package plan

import (
	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// Kind says what taking a step involves. Two switches cover the kinds: one in
// [Apply], and the one in the controller that makes the calls.
type Kind string

// The kinds that only write to the store.
const (
	// Write is any change to the store from which there is nothing else to learn.
	Write Kind = "write"
	// Begin stores a new attachment, before the driver hears of it.
	Begin Kind = "begin"
	// Renew makes an attachment that needs no call valid for its node's present boot.
	Renew Kind = "renew"
)

// The kinds that make a call, and then write what came of it.
const (
	// Create has the driver make Call.Volume.
	Create Kind = "create"
	// Expand has the driver grow Call.Volume to Call.Size.
	Expand Kind = "expand"
	// Destroy has the driver delete the data of Call.Source.
	Destroy Kind = "destroy"
	// FileGuard has the record of Call.Volume written anew.
	FileGuard Kind = "file guard"
	// Attach has the driver attach Call.Source to Call.NodeID, or confirm that it has.
	Attach Kind = "attach"
	// Detach has the driver detach Call.Source from Call.NodeID.
	Detach Kind = "detach"
	// Recheck repeats a Detach, in case an attach has landed late.
	Recheck Kind = "recheck"
	// List asks the driver where its volumes are attached.
	List Kind = "list"
	// PowerOff runs the fence command for Call.Node.
	PowerOff Kind = "power off"
)

// Writes maps keys of the store to their new values; nil deletes.
type Writes = map[string][]byte

// Step is one thing to do: a write, or a call and the write that records its answer.
type Step struct {
	Kind Kind
	// Name tells the step from the others of its key. Failures are kept by it.
	Name string
	// Writes are those that are known before any answer.
	Writes Writes
	// Reads lists the other keys that must still be as they were planned. What
	// Apply makes of an answer is written only to these.
	Reads []string
	// Locks keep steps of different keys from running at once.
	Locks []string
	// Call is nil for a step that only writes.
	Call *Call

	// key is the one that was planned, and object the attachment, tombstone or
	// node that the step teaches something about.
	key, object string
}

// Call has the arguments of a step's call. Nothing that it points to ever changes.
type Call struct {
	// Lane is the limit on calls in flight that this one counts against.
	Lane   string
	Driver string
	// Node is the node to power off, or the one that has a node-local volume.
	Node string
	// Secret names the credentials, which are read only when the call is made.
	Secret api.Ref

	// Volume is the one to create or grow, and Cluster goes into its record.
	Volume  *model.Volume
	Cluster *model.Cluster
	Size    int64
	// KeepTrash is set if an Expand tries a refused size again.
	KeepTrash bool
	// Trash is set if a Destroy is to keep Volume in the trash, with Claim if it has one.
	Trash bool
	Claim *model.Claim
	// Source is the volume of any other call.
	Source *model.Source
	NodeID string
	// Fenced tells the driver that the machine is off, and will never unstage.
	Fenced bool

	// attached is what to store after an Attach, without the driver's answer.
	// confirming is set if the store has that already, and the call only checks it.
	attached   *model.Attachment
	confirming bool
	// recorded has the attachments that the store knew of when a List was planned.
	recorded map[placement][]string
}

// mainLane is for the calls that someone waits for.
func mainLane(driver string) string { return driver + "/controller" }

// repeatLane is for the calls that only check, so that new workloads do not queue behind them.
func repeatLane(driver string) string { return driver + "/controller/again" }

// The names of the steps whose failures other decisions look at.
const (
	createStep  = "create"
	destroyStep = "destroy"
)

func detachStep(node string) string   { return "detach " + node }
func recheckStep(node string) string  { return "recheck " + node }
func powerOffStep(node string) string { return "power off " + node }
