// Package records lets a claim find its data when the store does not know it.
//
// A volume's name says nothing of its claim, so each provisioned volume has a
// record outside the store: beside its data if it is built in, and otherwise in
// the root of the node that made it. The package does no I/O itself.
package records

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// Format is the version of a record.
const Format = 1

// Record says whose a volume is, and all that is needed to use it again.
type Record struct {
	Format int `json:"format"`
	// History names the store and epoch that last had a CSI volume. If those no
	// longer have it, it was deleted on purpose. For a built-in volume the data
	// shows that.
	History string       `json:"history,omitempty"`
	Volume  model.Volume `json:"volume"`
}

// Of returns the record of a volume. It holds no mark of deletion, so nothing
// that is found again can be destroyed on an old word.
func Of(volume *model.Volume, cluster *model.Cluster) Record {
	kept := model.Volume{Meta: api.Meta{Name: volume.Name, UID: volume.UID, Created: volume.Created}, Spec: volume.Spec, Claim: volume.Claim}
	kept.Spec.Reclaim, kept.Growth = api.Retain, volume.Growth
	kept.Guard, kept.Unrecorded, kept.Renamed = volume.Guard, volume.Unrecorded, volume.Renamed
	record := Record{Format: Format, Volume: kept}
	if cluster != nil && !volume.InPool() {
		record.History = historyOf(cluster)
	}
	return record
}

// Over returns the record that replaces an old one. It keeps the old one's guard and claim
// where those are later, as they are after a store was restored.
func (r Record) Over(old Record) Record {
	r.Volume.Guard = r.Volume.Guard.With(old.Volume.Guard)
	if old.renames(&r.Volume) {
		old.name(&r.Volume)
	}
	return r
}

func historyOf(cluster *model.Cluster) string { return cluster.Store + "/" + cluster.Epoch }

// Key names the record's volume.
func (r Record) Key() Key { return keyOf(&r.Volume) }

// Key names a volume to its driver.
type Key struct{ Driver, Handle string }

func keyOf(volume *model.Volume) Key { return Key{volume.Spec.CSI.Driver, volume.Spec.CSI.Handle} }

// ID is the volume's.
func (k Key) ID() string { return layout.VolumeID(k.Driver, k.Handle) }

// InPool reports whether the volume is built in.
func (k Key) InPool() bool { return k.Driver == builtin.Dir || k.Driver == builtin.Disk }

// Data is a volume's directory or image in the pool.
type Data struct {
	Key
	// Size is an image's, and Block is set for a raw one.
	Size  int64 `json:",omitempty"`
	Block bool  `json:",omitempty"`
}

// Listing is what a node has on its disks.
type Listing struct {
	Records []Record
	Data    []Data
	// Pools is as in model.Node. A pool that cannot be read adds no record and no data.
	Pools map[string]string `json:",omitempty"`
}

// Files keeps one node's records. Each change is durable when it returns.
type Files interface {
	// List waits for no pool that hangs. It leaves out a damaged record.
	List(context.Context) (Listing, error)
	// Get returns the zero record for one that is missing or damaged.
	Get(context.Context, Key) (Record, error)
	// Put writes the record as Over returns it.
	Put(context.Context, Record) error
	Drop(context.Context, Key) error
}

// Keep returns a driver that files a record of each volume that it creates or
// grows, and drops that of each volume that it deletes. It deletes none that its record guards.
func Keep(name string, d driver.Driver, files Files) driver.Driver {
	return driver.Proxy(func(ctx context.Context, call *driver.Call) error {
		switch request := call.Request.(type) {
		case Record:
			return fileGuard(ctx, files, request)
		case driver.DeleteRequest:
			// The record goes first, so that half-deleted data is never given to a claim.
			if err := release(ctx, files, Key{name, call.Handle}, request.Guard); err != nil {
				return err
			}
		}
		if err := call.On(ctx, d); err != nil {
			return err
		}
		// The call fails until the record is filed, so no workload writes to a volume without one.
		switch request := call.Request.(type) {
		case driver.CreateRequest:
			return file(ctx, files, request.Record, func(v *model.Volume) model.Volume { return v.Made(*call.Result.(*model.Created)) })
		case driver.ExpandRequest:
			return file(ctx, files, request.Record, func(v *model.Volume) model.Volume {
				return v.Grown(request.Size, *call.Result.(*model.Expanded))
			})
		default:
			return nil
		}
	})
}

// file writes the record that came with a request, as the driver's answer changes it.
func file(ctx context.Context, files Files, sent []byte, answered func(*model.Volume) model.Volume) error {
	if sent == nil {
		return nil
	}
	var record Record
	if err := json.Unmarshal(sent, &record); err != nil {
		return fmt.Errorf("read the volume's record: %w", err)
	}
	record.Volume = answered(&record.Volume)
	record.Volume.TooSmall = false
	if err := files.Put(ctx, record); err != nil {
		return fmt.Errorf("write the volume's record: %w", err)
	}
	return nil
}
