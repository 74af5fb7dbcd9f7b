package controller

import (
	"context"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// decision is a planner's answer for one key: what to do, and what to tell users.
type decision struct {
	steps []step
	notes []note
	// wake lists other keys that wait on what this plan has found.
	wake []string
	// await lists keys and topics, beyond the object's links, that it waits on.
	await []string
	// again, if set, is when time alone changes the answer.
	again time.Time
}

type note struct {
	key string
	model.Note
}

// idle reports whether a note says no more than its object does. A controller
// that starts beside many settled objects keeps none of those.
func (n note) idle() bool {
	if n.Reason != "" || len(n.Volumes) > 0 {
		return false
	}
	return n.State == "" || n.State == api.StateReady && strings.HasPrefix(n.key, model.NodesPrefix) ||
		n.State == api.StateBound && strings.HasPrefix(n.key, volumeKey(""))
}

// writes maps keys to their new values; nil deletes.
type writes = map[string][]byte

// step is a write, or a driver's call and the write that records its answer.
type step struct {
	name string
	put  writes
	// read lists the other keys that must not have changed. A call's writes can
	// only be to these.
	read  []string
	call  func(context.Context, store.Store) (writes, error)
	lane  string
	locks []string
	// then runs, beside the planners, once the step has succeeded, and returns
	// the keys that must be planned again. failed lists those after a failure.
	then   func() []string
	failed []string
	// attaches is the attachment that the call attaches, if it does.
	attaches string
}

func (d *decision) do(s step) { d.steps = append(d.steps, s) }

func (d *decision) write(name string, put writes, read ...string) {
	d.do(step{name: name, put: put, read: read})
}

func (d *decision) say(key string, now api.State, reason string, usedBy ...api.Ref) {
	d.notes = append(d.notes, note{key, model.Note{Status: api.Status{State: now, Reason: reason, UsedBy: usedBy}}})
}
