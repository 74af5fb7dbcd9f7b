package records

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// Comparer brings one node's records and a store in line with each other.
type Comparer struct {
	Store store.Store
	Files Files
	// Pools is nil for a node that has only the default pool.
	Pools Pools
	Node  string
	// Sole is set on a single host, which keeps the records of all CSI volumes.
	Sole bool
	// Trial is set for a store that will be thrown away. No record is changed for its sake.
	Trial bool
	Now   func() time.Time
}

// comparison is what one run of Compare has read of the store.
type comparison struct {
	Comparer
	cluster *model.Cluster
	volumes []*model.Volume
	names   map[string]bool
	keys    map[Key]bool
}

// Compare lists as retained each volume that the node has and the store lacks,
// and writes the records that are missing or out of date. It then answers the
// node's Unlisted mark. A pool that cannot be read makes it fail, but only once all
// this is done for the others. InUse is what the node's journal has.
func (c Comparer) Compare(ctx context.Context, inUse []model.Source) error {
	self, _, err := store.Read[model.Node](ctx, c.Store, model.NodeKey(c.Node))
	if err != nil || self == nil {
		return err
	}
	if self.Unlisted == 0 {
		inUse = nil // this store gave them out, so one that it lacks was deleted
	}
	refused, err := c.openPools(ctx)
	if err != nil {
		return err
	}
	// A volume is stored before it is made, and removed from the store after it is
	// deleted. So only one that is on disk both before and after this read of the
	// store is really missing from it.
	before, err := c.Files.List(ctx)
	if err != nil {
		return err
	}
	stored, err := c.read(ctx)
	if err != nil {
		return err
	}
	pools := map[string]string{}
	maps.Copy(pools, before.Pools)
	if lost := stored.lost(before, inUse); len(lost) > 0 {
		after, err := c.Files.List(ctx)
		if err != nil {
			return err
		}
		for id, reason := range after.Pools {
			if reason != "" {
				pools[id] = reason
			}
		}
		still := stored.lost(after, inUse)
		maps.DeleteFunc(lost, func(name string, _ model.Volume) bool { return still[name].Name == "" })
		if err := stored.retain(ctx, self, lost); err != nil {
			return err
		}
	}
	failure, unseen := unread(pools), unseenPools(self, pools)
	if failure != nil && !stored.cluster.Allows(model.Pools) {
		return failure // an older controller would take the answer to hold for every pool
	}
	// A class may be meant for other nodes, so a pool that was refused is no failure.
	maps.Copy(pools, refused)
	if err := stored.heed(ctx, before); err != nil {
		return err
	}
	// Whoever changed a volume takes the answer to mean that its record is written.
	// One that cannot be written is still no reason to hold up new volumes.
	if !c.Trial {
		failure = errors.Join(failure, stored.rewrite(ctx, before))
	}
	return cmp.Or(c.answer(ctx, self.Unlisted, pools, unseen), failure)
}

func (c Comparer) read(ctx context.Context) (comparison, error) {
	stored := comparison{Comparer: c, names: map[string]bool{}, keys: map[Key]bool{}}
	cluster, _, err := store.Read[model.Cluster](ctx, c.Store, model.ClusterKey)
	if err != nil {
		return stored, err
	}
	stored.cluster = cluster
	entries, _, err := c.Store.List(ctx, model.Prefix(api.KindVolume, ""))
	if err != nil {
		return stored, err
	}
	for _, entry := range entries {
		volume, err := store.Decode[model.Volume](entry)
		if err != nil {
			return stored, err
		}
		stored.names[volume.Name] = true
		if volume.Spec.CSI != nil && (volume.Node == "" || volume.Node == c.Node) {
			stored.keys[keyOf(volume)] = true
			stored.volumes = append(stored.volumes, volume)
		}
	}
	return stored, nil
}

// deleted reports whether a CSI volume's record outlived a deletion that another node made.
func (c comparison) deleted(record Record) bool {
	return c.cluster != nil && record.History == historyOf(c.cluster) && !c.names[record.Volume.Name]
}

// lost returns, by name, the volumes that the node knows of and the store does not.
// Later sources know more of a volume than earlier ones.
func (c comparison) lost(listing Listing, inUse []model.Source) map[string]model.Volume {
	found := map[Key]model.Volume{}
	for _, data := range listing.Data {
		name, _ := builtin.SplitHandle(data.Handle)
		found[data.Key] = model.Volume{Meta: api.Meta{Name: name}, Unrecorded: true, Spec: api.VolumeSpec{
			Class: data.Driver, Size: data.Size, Block: data.Block, AccessModes: []api.AccessMode{api.ReadWriteOnce},
			CSI: &api.CSI{Driver: data.Driver, Handle: data.Handle},
		}}
	}
	exists := func(key Key) bool { return !key.InPool() || found[key].Name != "" }
	for _, source := range inUse {
		if key := (Key{source.Driver, source.Handle}); model.Provisioned(source.Name) && exists(key) {
			found[key] = model.Volume{Meta: api.Meta{Name: source.Name}, Claim: source.Claim, Unrecorded: true, Spec: api.VolumeSpec{
				Class: found[key].Spec.Class, Size: found[key].Spec.Size, Block: source.Block, AccessModes: []api.AccessMode{source.Access},
				FSType: source.FSType, MountOptions: source.MountOptions,
				CSI: &api.CSI{Driver: source.Driver, Handle: source.Handle, Attributes: source.Attributes, Secrets: source.Secrets},
			}}
		}
	}
	for _, record := range listing.Records {
		if exists(record.Key()) && !c.deleted(record) {
			found[record.Key()] = record.Volume
		}
	}
	lost := map[string]model.Volume{}
	for key, volume := range found {
		mayList := !volume.Unrecorded || c.cluster.Allows(model.UnrecordedVolumes)
		if mayList && !c.keys[key] && !c.names[volume.Name] {
			lost[volume.Name] = volume
		}
	}
	return lost
}

func (c *comparison) retain(ctx context.Context, self *model.Node, lost map[string]model.Volume) error {
	for _, name := range slices.Sorted(maps.Keys(lost)) {
		volume := lost[name]
		volume.Retained, volume.Spec.Reclaim = true, api.Retain
		if volume.Unrecorded {
			volume.UID, volume.Created = strings.TrimPrefix(name, "pvc-"), c.Now().UTC()
		}
		if volume.InPool() {
			_, pool := builtin.SplitHandle(volume.Spec.CSI.Handle)
			volume.Node, volume.ClaimLost = c.Node, volume.Unrecorded && volume.Claim.Name == "" && self.Doubts(pool)
		}
		key := model.Key(volume.Ref(api.KindVolume))
		_, err := c.Store.Commit(ctx, store.Txn{If: map[string]model.Revision{key: 0}, Put: map[string][]byte{key: model.Encode(volume)}})
		if err != nil && !errors.Is(err, store.ErrConflict) {
			return err
		}
		c.volumes = append(c.volumes, &volume)
	}
	return nil
}

// unseenPools returns the pools that the store has doubts about and that could not be read.
func unseenPools(self *model.Node, pools map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(pools)), func(id string) bool { return pools[id] == "" || !self.Doubts(id) })
}

// answer clears the node's mark and says which pools were read, unless the mark was raised again meanwhile.
func (c Comparer) answer(ctx context.Context, unlisted int, pools map[string]string, unseen []string) error {
	key := model.NodeKey(c.Node)
	for {
		self, revision, err := store.Read[model.Node](ctx, c.Store, key)
		if err != nil || self == nil || self.Unlisted != unlisted {
			return err
		}
		if unlisted == 0 && maps.Equal(self.Pools, pools) && slices.Equal(self.Unseen, unseen) {
			return nil
		}
		self.Unlisted, self.Doubted, self.Pools, self.Unseen = 0, false, pools, unseen
		_, err = c.Store.Commit(ctx, store.Txn{If: map[string]model.Revision{key: revision}, Put: map[string][]byte{key: model.Encode(self)}})
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// rewrite makes the records say what the store does.
func (c comparison) rewrite(ctx context.Context, listing Listing) error {
	filed, hasData := map[Key]Record{}, map[Key]bool{}
	for _, data := range listing.Data {
		hasData[data.Key] = true
	}
	for _, record := range listing.Records {
		filed[record.Key()] = record
		if !c.deleted(record) {
			continue
		}
		if err := c.Files.Drop(ctx, record.Key()); err != nil {
			return err
		}
	}
	for _, volume := range c.volumes {
		old, isFiled := filed[keyOf(volume)]
		record := Of(volume, c.cluster)
		switch {
		case !model.Provisioned(volume.Name) || volume.Provision != nil || volume.Unrecorded || volume.Destroy:
		case !isFiled && !hasData[record.Key()] && !c.adopts(volume):
		case bytes.Equal(model.Encode(old), model.Encode(record)):
		case !isFiled:
			if err := c.keepThin(ctx, volume); err != nil {
				return err
			}
			fallthrough
		default:
			if err := c.Files.Put(ctx, record); err != nil {
				return err
			}
		}
	}
	return nil
}

// adopts reports whether the node is to keep the record of a CSI volume that it
// has none of. In a cluster that is left to the node that made it, unless no node wrote one.
func (c comparison) adopts(volume *model.Volume) bool {
	return !volume.InPool() && (c.Sole || c.cluster != nil && volume.Name == model.Format1VolumeName(c.cluster.Name, volume.Claim))
}
