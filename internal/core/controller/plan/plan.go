// Package plan makes the controller's decisions: which volume a claim gets, which
// node a workload is assigned to, what is attached or detached, and when a deleted
// object may go. It does no I/O and reads no clock.
//
// Its caller goes round one loop:
//
//   - It tells a [View] what has happened (events.go), and is told which keys to plan.
//   - [View.Plan] gives a [Decision] for one key: the steps to take, and what each
//     object waits for. It changes nothing; [View.Remember] keeps what later plans need.
//   - The caller takes a [Step], and [Apply] turns its [Outcome] into writes to the
//     store and into what the view is to [View.Learn].
//
// The scenarios in testdata show all of this at work.
package plan

import (
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// Facts is what a plan needs that no event brings to the view.
type Facts struct {
	Now time.Time
	// Serving is set if this node has the volume that [VolumeOf] names mounted and
	// in order. Its attachment here then need not be confirmed with the driver.
	Serving bool
	// Journal has, by ID, what this node's journal says of the [View.FreeVolumes].
	Journal map[string]model.Source
}

// Decision is the answer for one key: what to do, and what to tell users.
type Decision struct {
	// Steps are in order of preference. The key is planned again after each.
	Steps []Step
	Notes []Note
	// Gone lists the keys whose notes no longer hold.
	Gone []string
	// Others lists more keys to plan, because they repeat what this plan has found.
	Others []string
	// Again, if set, is when time alone changes the answer.
	Again time.Time

	key string
	// awaited lists the keys and topics that the plan waits on, besides its object's links.
	awaited []string
	// claimReason is what a claim waits for.
	claimReason string
	// newlySilent has the nodes that this plan is the first to find silent.
	newlySilent map[string]time.Time
}

// Note tells users how the object under a key stands.
type Note struct {
	Key string
	model.Note
}

// Redundant reports whether a note says no more than its object does. A controller
// that starts beside many settled objects saves memory by keeping none of those.
func (n Note) Redundant() bool {
	switch {
	case n.Reason != "" || len(n.Volumes) > 0:
		return false
	case n.State == api.StateReady:
		return strings.HasPrefix(n.Key, model.NodesPrefix)
	case n.State == api.StateBound:
		return strings.HasPrefix(n.Key, volumeKey(""))
	default:
		return n.State == ""
	}
}

// planner makes one decision. It only reads the view.
type planner struct {
	*View
	Facts
	Decision
	// refused is set once the key's reason is known to be one that waiting cannot cure.
	refused bool
}

// Plan decides about one key.
func (v *View) Plan(key string, facts Facts) Decision {
	p := planner{View: v, Facts: facts, Decision: Decision{key: key}}
	switch {
	case strings.HasPrefix(key, volumeTopicPrefix):
		p.planAttachments(strings.TrimPrefix(key, volumeTopicPrefix))
	case strings.HasPrefix(key, listingPrefix):
		p.planListing(strings.TrimPrefix(key, listingPrefix))
	case key == fenceKey:
		p.planFences()
	case v.workloads.has(key):
		p.planWorkload(v.workloads.get(key))
	case v.claims.has(key):
		p.planClaim(v.claims.get(key))
	case v.volumes.has(key):
		p.planVolume(v.volumes.get(key))
	case v.nodes.has(key):
		p.planNode(v.nodes.get(key))
	case v.data.has(key):
		p.planDependency(v.data.get(key).Deleted)
	case v.classes.has(key):
		p.planDependency(v.classes.get(key).Deleted)
	case v.settings.has(key):
		p.planDependency(v.settings.get(key).Deleted)
	}
	return p.Decision
}

func (p *planner) do(step Step) {
	step.key = p.key
	p.Steps = append(p.Steps, step)
}

func (p *planner) write(name string, writes Writes, reads ...string) {
	p.do(Step{Kind: Write, Name: name, Writes: writes, Reads: reads})
}

// await has the key planned again when one of the others changes.
func (p *planner) await(keys ...string) { p.awaited = append(p.awaited, keys...) }

func (p *planner) say(key string, state api.State, reason string, usedBy ...api.Ref) {
	status := api.Status{State: state, Reason: reason, Refused: p.refused && key == p.key, UsedBy: usedBy}
	p.Notes = append(p.Notes, Note{key, model.Note{Status: status}})
}

// refuse returns a reason, and notes that waiting cannot cure it. An empty one is none.
func (p *planner) refuse(reason string) string {
	p.refused = p.refused || reason != ""
	return reason
}

// firstError is the message of the first of the steps whose last try failed, if any did.
func (p *planner) firstError(steps []Step) string {
	for i := range steps {
		if failure := p.failure(p.key, steps[i].Name); failure != nil {
			p.refused = failure.Final
			return failure.Message
		}
	}
	return ""
}

// missingSecret names the first of the secrets that does not exist, if any, and awaits it.
func (p *planner) missingSecret(refs ...api.Ref) string {
	for _, key := range secretKeys(refs...) {
		if !p.data.has(key) {
			p.await(key)
			return model.Parse(key).String() + " does not exist; apply it"
		}
	}
	return ""
}

func explain(what, why string) string { return what + ": " + why }
