package sim

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/core/store"
)

var errNoRoom = &driver.Error{Code: driver.Exhausted, Message: "there is no room for the volume"}

// recordFiles implements records.Files.
type recordFiles struct{ *machine }

func (f recordFiles) List(context.Context) (records.Listing, error) {
	w := f.world
	if !w.pause("List", nil) {
		return records.Listing{}, errKilled
	}
	var listing records.Listing
	for _, id := range slices.Sorted(maps.Keys(f.volumeRecords)) {
		listing.Records = append(listing.Records, f.volumeRecords[id])
	}
	for _, v := range w.backend.volumes {
		if v.home == f.machine && v.exists && v.kind.Provisions {
			listing.Data = append(listing.Data, records.Data{Key: records.Key{Driver: v.kind.Name, Handle: v.handle}, Block: v.raw()})
		}
	}
	return listing, nil
}

func (f recordFiles) Put(_ context.Context, record records.Record) error {
	if f.poolFull {
		return errFull
	}
	return f.change("record of "+record.Volume.Name, func() {
		f.world.checkNoSecret("a record", model.Encode(record))
		f.volumeRecords[record.Key().ID()] = record
	})
}

func (f recordFiles) Drop(_ context.Context, key records.Key) error {
	return f.change("no record of "+key.Handle, func() { delete(f.volumeRecords, key.ID()) })
}

func (f recordFiles) change(what string, do func()) error {
	w := f.world
	if !w.pause("Record", nil) {
		return errKilled
	}
	w.checkSynced(what)
	fate := w.fateOf("Record", failsBefore, failsAfter)
	w.say("%s: %s%v", f.name, short(what), fate)
	if fate != failsBefore {
		do()
	}
	if fate != succeeds {
		return errInjected
	}
	return nil
}

func (p *process) comparer() records.Comparer {
	w := p.world
	return records.Comparer{
		Store: client{world: w, process: p}, Files: recordFiles{p.machine}, Node: p.name, Sole: w.sole(),
		Now: func() time.Time { return w.now },
	}
}

func (m *machine) fillPool() {
	m.poolFull = !m.poolFull
	m.world.say("%s: the pool is full: %t", m.name, m.poolFull)
}

// noteVolume takes in a volume that is new to the store. A claim must not be
// given a new one while data that a workload wrote for it is still kept.
func (w *world) noteVolume(entry store.Entry) {
	added, err := store.Decode[model.Volume](entry)
	must(err)
	c := find(w.user.claims, func(c *claim) bool { return c.name == added.Claim.Name })
	if c == nil || added.Provision == nil {
		return
	}
	known := w.user.claimOf(added.Name) != nil
	if known && !w.store.rewound {
		w.violate(ownData, "the name %s is used twice", added.Name)
	}
	// A fenced node lists nothing, and a forgotten one is not waited for.
	allListed := !slices.ContainsFunc(w.machines, func(m *machine) bool { return m.everFenced || m.everForgotten })
	for _, v := range w.backend.volumes {
		if v.claim == c && v.exists && v.used && allListed && v.handle != added.Name && !w.user.condemned[v.handle] && !w.user.givenUp[v.handle] {
			w.violate(ownData, "%s is given the new volume %s, though it has data in %v", c.name, added.Name, v)
		}
	}
	w.user.madeFor[added.Name] = c
	if declared := stored[api.Meta](w, model.Key(added.Claim)); c.reclaim == api.Delete && !declared.Deleted.IsZero() {
		w.user.condemned[added.Name] = true
	}
}

// followBindings keeps each claim's volume that which the store last gave it.
func (w *world) followBindings() {
	for _, c := range w.user.claims {
		if declared := stored[model.Claim](w, model.Key(ref(api.KindClaim, c.name))); declared != nil {
			c.volume = cmp.Or(declared.Volume, c.volume)
		}
	}
}
