package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// tombstoneLife is how long a detach is repeated, in case an attach lands late.
// CSI has no fencing token, so this narrows that window and cannot close it.
const tombstoneLife = 10 * time.Minute

func listingKey(driver string) string { return "#listing/" + driver }

// Audit looks for what raises no event: it compares the attachments with what
// the drivers list, and rechecks the tombstones.
func (c *Controller) Audit() {
	for _, name := range slices.Sorted(maps.Keys(c.connected)) {
		if info := c.connected[name].Info; info.Lists && info.Attaches {
			c.due[listingKey(name)] = true
			c.queue.Mark(listingKey(name))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(c.tombstones)) {
		c.due[key] = true
		c.queue.Mark(c.planKey(key))
	}
}

// planListing asks a driver where its volumes are attached. A listing can be
// out of date, so all that it causes is a repeated attach or a report.
func (v *view) planListing(name string) decision {
	var d decision
	controller, reason := v.controllerOf(name, "")
	if !v.due[listingKey(name)] || reason != "" {
		return d
	}
	var listed map[string][]string
	before := v.recorded(name)
	d.do(step{name: "list", lane: name + "/controller/again",
		call: func(ctx context.Context, _ store.Store) (_ writes, err error) {
			listed, err = controller.Attachments(ctx)
			return nil, err
		},
		then: func() []string { return v.compare(name, listed, before) }})
	return d
}

type placement struct{ handle, nodeID string }

// recorded maps each place where belay may have attached a driver's volume to
// the keys that say so.
func (v *view) recorded(name string) map[placement][]string {
	keys := map[placement][]string{}
	for key := range v.linked[driverTopic(name)].all {
		if t := v.tombstones[key]; t != nil {
			at := placement{t.Source.Handle, t.NodeID}
			keys[at] = append(keys[at], key)
		} else if a := v.attachments[key]; a != nil && a.NodeID != "" {
			at := placement{a.Source.Handle, a.NodeID}
			keys[at] = append(keys[at], key)
		}
	}
	return keys
}

// compare takes in a listing, and returns the topics of the volumes that it concerns.
func (v *view) compare(name string, listed map[string][]string, before map[placement][]string) []string {
	delete(v.due, listingKey(name))
	var changed []string
	now := v.recorded(name)
	for at, keys := range now {
		for _, key := range keys {
			if nodes, known := listed[at.handle]; known && v.confirmed[key] && !slices.Contains(nodes, at.nodeID) {
				delete(v.confirmed, key)
				changed = append(changed, volumeTopic(layout.VolumeID(name, at.handle)))
			}
		}
	}
	for handle, nodes := range listed {
		topic := volumeTopic(layout.VolumeID(name, handle))
		foreign := slices.DeleteFunc(slices.Sorted(slices.Values(nodes)), func(node string) bool {
			return before[placement{handle, node}] != nil || now[placement{handle, node}] != nil
		})
		report := ""
		if len(foreign) > 0 && v.linked[topic].size() > 0 {
			report = fmt.Sprintf("driver %s lists it as attached to %s, which belay did not do and will not undo", name, strings.Join(foreign, ", "))
		}
		if v.foreign[topic] != report {
			v.foreign[topic], changed = report, append(changed, topic)
		}
		if report == "" {
			delete(v.foreign, topic)
		}
	}
	slices.Sort(changed)
	return changed
}

// bury returns the writes that end an attachment.
func (v *view) bury(a *model.Attachment, fenced bool) writes {
	id := a.Source.ID()
	put := writes{model.AttachmentKey(a.Node, id): nil}
	if a.Unsure {
		put[model.TombstoneKey(a.Node, id)] = model.Encode(model.Tombstone{
			Node: a.Node, NodeID: a.NodeID, Source: a.Source, Fenced: fenced, Until: v.now.Add(tombstoneLife),
		})
	}
	return put
}

// recheck repeats a tombstone's detach at each audit, and a last time when it has expired.
func (v *view) recheck(d *decision, t *model.Tombstone) {
	id := t.Source.ID()
	key, expired := model.TombstoneKey(t.Node, id), v.now.After(t.Until)
	controller, reason := v.controllerOf(t.Source.Driver, "")
	unable := reason != "" || v.missingSecret(d, t.Source.Secrets.Attach) != "" || v.twin(t.Node, id, t.NodeID) != nil
	switch {
	case v.paused() != "" || !expired && (!v.due[key] || unable):
	case v.attachments[model.AttachmentKey(t.Node, id)] != nil, unable, expired && v.failure(volumeTopic(id), "recheck "+t.Node) != nil:
		d.write("unbury "+t.Node, writes{key: nil})
	default:
		off := v.outOfService(t.Fenced, t.Node, t.Source.Driver, t.NodeID)
		d.do(step{name: "recheck " + t.Node, lane: t.Source.Driver + "/controller/again", locks: []string{id},
			read: []string{key, model.AttachmentKey(t.Node, id)},
			then: func() []string { delete(v.due, key); return nil },
			call: func(ctx context.Context, from store.Store) (writes, error) {
				err := detachFrom(ctx, from, controller, t.Source, t.NodeID, off)
				switch {
				case err != nil && driver.CodeOf(err) != driver.NotFound:
					return nil, err
				case expired:
					return writes{key: nil}, nil
				default:
					return nil, nil
				}
			}})
	}
}
