package plan

import (
	"maps"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// Entry is a key of the store as a commit left it. Its value is nil if it was deleted.
type Entry struct {
	Key      string
	Value    []byte
	Revision model.Revision
}

// Replan lists the keys to plan after an event. A key may be listed more than once.
type Replan struct {
	Keys []string
	// Retry lists more keys, whose failed steps need not back off any longer.
	Retry []string
}

// Load takes one entry of the store as it is when the controller begins to lead.
func (v *View) Load(entry Entry) error {
	err := v.put(entry)
	if v.config.Elected && v.attachments.has(entry.Key) {
		v.unsure[entry.Key] = true
	}
	return err
}

// Start ends the loading, and returns the keys to Wake. Until then, events ask
// for no plans.
func (v *View) Start() []string {
	v.started = true
	return append(v.keys(), fenceKey)
}

// Update takes changes to the store. After an error the view is of no more use.
func (v *View) Update(entries []Entry) (Replan, error) {
	pause := v.pause()
	// Plan everything that links to a changed key. Also plan the keys that it links
	// to, which have gained or lost a user, but not their other users.
	var changed, linked, credentials []string
	for _, entry := range entries {
		before := v.links[entry.Key]
		if err := v.put(entry); err != nil {
			return Replan{}, err
		}
		// An attachment that is held from the start was lost by the store and put
		// back by its node, so an earlier leader may have a call in flight for it.
		if a := v.attachments.get(entry.Key); a != nil && a.Held && before == nil && v.config.Elected {
			v.unsure[entry.Key] = true
		}
		for _, link := range before {
			if v.linked[link] == nil {
				delete(v.foreign, link)
			}
		}
		linked = append(append(linked, before...), v.links[entry.Key]...)
		changed = append(append(changed, entry.Key), v.alsoAffected(entry.Key)...)
		if kindOf(entry.Key) == api.KindSecret {
			credentials = append(credentials, credentialTopic(entry.Key))
		}
	}
	if v.pause() != pause {
		changed = v.keys()
	}
	if v.config.Fences && len(v.silentSince) > 0 {
		linked = append(linked, fenceKey)
	}
	replan := v.Wake(append(v.closure(changed...), linked...))
	replan.Retry = v.retry(credentials...)
	for _, entry := range entries {
		replan.Retry = append(replan.Retry, v.askedAgain(entry.Key)...)
	}
	return replan, nil
}

// put files an entry, and forgets what was known only of the object that it replaces.
func (v *View) put(entry Entry) error {
	kind := kindOf(entry.Key)
	delete(v.claimReasons, entry.Key)
	delete(v.auditDue, entry.Key)
	delete(v.revisions, entry.Key)
	if entry.Value != nil && (kind == api.KindSecret || kind == api.KindConfigMap) {
		v.revisions[entry.Key] = entry.Revision
	}
	return v.file(kind, entry)
}

// SetDriver says that a driver has connected or, if info is nil, has gone.
func (v *View) SetDriver(name string, info *model.DriverInfo) Replan {
	if info == nil {
		delete(v.drivers, name)
	} else {
		v.drivers[name] = info
	}
	if !v.started {
		return Replan{}
	}
	replan := v.Wake(v.closure(driverTopic(name), unboundTopic))
	replan.Retry = v.retry(driverTopic(name))
	return replan
}

// SetPresent says which nodes are in touch with the store. Until it is called,
// none counts as silent.
func (v *View) SetPresent(present map[string]bool) Replan {
	before := v.present
	v.present = maps.Clone(present)
	if !v.started {
		return Replan{}
	}
	var changed []string
	for _, key := range v.nodes.sortedKeys() {
		name := v.nodes.get(key).Name
		if wasPresent := before == nil || before[name]; wasPresent != present[name] {
			changed = append(changed, key)
			delete(v.silentSince, name)
		}
	}
	return v.Wake(append(v.closure(changed...), fenceKey))
}

// Audit asks for the checks that no event prompts: each driver's listing is
// compared with the attachments, and each tombstone's detach is repeated.
func (v *View) Audit() Replan {
	var replan Replan
	for _, name := range slices.Sorted(maps.Keys(v.drivers)) {
		if info := v.drivers[name]; info.Lists && info.Attaches {
			v.auditDue[listingKey(name)] = true
			replan.Keys = append(replan.Keys, listingKey(name))
		}
	}
	for _, key := range v.tombstones.sortedKeys() {
		v.auditDue[key] = true
		replan.Keys = append(replan.Keys, KeyOf(key))
	}
	return replan
}

// Wake asks for the plans of stored keys or topics, and for those that await them.
func (v *View) Wake(keys []string) Replan {
	keys = append(slices.Clip(keys), v.awaits.release(keys)...)
	planned := make([]string, 0, len(keys))
	for _, key := range keys {
		planned = append(planned, KeyOf(key))
		// A volume that is wanted and has no attachment yet is reached only this way.
		if a := v.assignments.get(key); a != nil {
			for _, use := range a.Uses {
				if !use.Source.Traits().NodeLocal {
					planned = append(planned, volumeTopic(use.Source.ID()))
				}
			}
		}
	}
	return Replan{Keys: planned}
}

// retry forgets the failures of all that links to the topics, since their cause
// may be gone, and returns the keys to plan.
func (v *View) retry(topics ...string) []string {
	var keys []string
	for _, topic := range topics {
		for _, user := range v.users(topic) {
			key := KeyOf(user)
			delete(v.failures, key)
			keys = append(keys, key)
		}
	}
	return keys
}
