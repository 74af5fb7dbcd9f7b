package plan

import (
	"maps"

	"github.com/belay-storage/belay/internal/core/model"
)

// Outcome is what came of a step. It is zero for one that succeeded with no answer.
type Outcome struct {
	Failure *Failure
	// Created answers a Create.
	Created model.Created
	// Expanded answers an Expand.
	Expanded model.Expanded
	// Context answers an Attach.
	Context map[string]string
	// Listing answers a List: for each handle, the IDs of the nodes that it is attached to.
	Listing map[string][]string
}

// Failure is an error of a call, or of the write after it.
type Failure struct {
	Cause   Cause
	Message string
	// Final is set if the driver will decline the request for as long as that stays the same.
	Final bool
}

// Cause sorts failures by what they prove.
type Cause uint8

// The causes.
const (
	// Uncertain proves nothing: the call may have taken effect, or may yet.
	Uncertain Cause = iota
	// Conflict is a step that was planned on objects which have changed since.
	Conflict
	// NotFound is a driver that does not know the volume or the node.
	NotFound
	// Declined is a driver that rejected the request, or has no room for it.
	Declined
	// Unimplemented is a driver that lacks the call.
	Unimplemented
	// InUse is a driver that will not grow the volume until it is released.
	InUse
	// Guarded is a deletion that the volume's record forbids.
	Guarded
)

// Effect is what follows from an outcome. Commit its Writes, and then have the
// view Learn it. If the commit fails, that failure is the outcome instead.
type Effect struct {
	Writes Writes
	// Failure is set if the step is to be tried again.
	Failure *Failure

	key, step string
	// Each of these is the key of an attachment, or empty.
	confirmed, unconfirmed, unsure string
	// audited is the tombstone or listing that the present audit is done with.
	audited string
	listing *listing
	// changed is an object whose status repeats the failure.
	changed string
}

// Apply says what to write, and what has been learnt, once a step has had an outcome.
// It reads no view, so it may run beside the planner.
func Apply(step Step, outcome Outcome) Effect {
	effect := Effect{key: step.key, step: step.Name}
	if failure := outcome.Failure; failure != nil {
		return applyFailure(effect, step, failure)
	}
	effect.Writes = step.Writes
	switch step.Kind {
	case Write, Destroy, FileGuard, Detach, PowerOff:
	case Begin:
		effect.unconfirmed = step.object
	case Renew:
		effect.confirmed = step.object
	case Create:
		effect.Writes = Writes{step.key: model.Encode(step.Call.Volume.Made(outcome.Created))}
	case Expand:
		effect.Writes = Writes{step.key: model.Encode(step.Call.Volume.Grown(step.Call.Size, outcome.Expanded))}
	case Attach:
		effect.confirmed = step.object
		if next := *step.Call.attached; !step.Call.confirming || !maps.Equal(next.Context, outcome.Context) {
			next.Context = outcome.Context
			effect.Writes = Writes{step.object: model.Encode(next)}
		}
	case Recheck:
		effect.audited = step.object
	case List:
		effect.audited = step.key
		effect.listing = &listing{driver: step.Call.Driver, attached: outcome.Listing, recorded: step.Call.recorded}
	}
	return effect
}

func applyFailure(effect Effect, step Step, failure *Failure) Effect {
	switch {
	case step.Kind == Recheck && failure.Cause == NotFound:
		return Apply(step, Outcome{}) // the detach itself has succeeded before
	case step.Kind == Attach && failure.Cause != Conflict:
		effect.unsure = step.object
	case step.Kind == PowerOff:
		effect.changed = step.object
	}
	effect.Failure = failure
	return effect
}

// Learn takes in the effect of a step, after its writes have been through Update.
func (v *View) Learn(effect Effect) Replan {
	v.setFailure(effect.key, effect.step, effect.Failure)
	delete(v.confirmed, effect.unconfirmed)
	delete(v.auditDue, effect.audited)
	if effect.confirmed != "" {
		v.confirmed[effect.confirmed] = true
	}
	if effect.unsure != "" {
		v.unsure[effect.unsure] = true
	}
	switch {
	case effect.listing != nil:
		return v.Wake(v.closure(v.learnListing(effect.listing)...))
	case effect.changed != "":
		return v.Wake(v.closure(effect.changed))
	default:
		return Replan{}
	}
}

func (v *View) setFailure(key, step string, failure *Failure) {
	// A conflict is no fault of the step's: the newer object is on its way.
	if failure == nil || failure.Cause == Conflict {
		delete(v.failures[key], step)
		return
	}
	if v.failures[key] == nil {
		v.failures[key] = map[string]*Failure{}
	}
	v.failures[key][step] = failure
}

// Remember keeps what later plans need of a decision. Busy says that an earlier
// step of the key is still in flight.
func (v *View) Remember(d Decision, busy bool) {
	v.awaits.setLinks(d.key, d.awaited)
	maps.Copy(v.silentSince, d.newlySilent)
	setOrDelete(v.claimReasons, d.key, d.claimReason)
	if len(d.Steps) == 0 && !busy {
		delete(v.failures, d.key)
	}
	if _, ok := VolumeOf(d.key); ok {
		v.rememberAttachments(d)
	}
}

// rememberAttachments forgets the attachments that are neither stored nor wanted any more.
func (v *View) rememberAttachments(d Decision) {
	for _, key := range d.Gone {
		delete(v.confirmed, key)
		delete(v.unsure, key)
	}
	if len(d.Notes) == 0 {
		delete(v.noted, d.key)
		return
	}
	keys := make([]string, len(d.Notes))
	for i := range d.Notes {
		keys[i] = d.Notes[i].Key
	}
	v.noted[d.key] = keys
}

func setOrDelete(texts map[string]string, key, text string) {
	if text == "" {
		delete(texts, key)
	} else {
		texts[key] = text
	}
}
