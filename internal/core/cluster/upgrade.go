package cluster

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// A cluster is upgraded one node at a time. Each node announces the latest format
// that it knows, and the controller raises the store's format once all know it.
// A model.Feature is used only from its format on, and until then Awaited says
// what it waits for.

// Announce records what a node's belay knows. With again it does so even if that
// is unchanged, which shows that the process now present is the one that says it.
func Announce(ctx context.Context, s store.Store, name string, member model.Member, again bool) error {
	key, value := model.MemberKey(name), model.Encode(member)
	old, err := s.Get(ctx, key)
	if err != nil || !again && bytes.Equal(old.Value, value) {
		return err
	}
	_, err = s.Commit(ctx, store.Txn{Put: map[string][]byte{key: value}})
	return err
}

// Version is what can be told of the belay on one node.
type Version struct {
	Name string
	Node model.Node
	// Format is the latest that it has announced, and 1 if it never has.
	Format int
	// stored, announced and entered are the revisions of its Node, its Member and
	// its presence. The last two are zero if it has none.
	stored, announced, entered model.Revision
}

// Versions reads the announcements of the nodes whose Node is among the entries.
// Entered has the revision at which each node that is present became so.
func Versions(ctx context.Context, s store.Store, entries []store.Entry, entered map[string]model.Revision) ([]Version, error) {
	members, _, err := s.List(ctx, model.MembersPrefix)
	if err != nil {
		return nil, err
	}
	announcements := map[string]store.Entry{}
	for _, entry := range members {
		announcements[entry.Key] = entry
	}
	var versions []Version
	for _, entry := range entries {
		at := model.Parse(entry.Key)
		if at.Kind != api.KindNode {
			continue
		}
		node, err := store.Decode[model.Node](entry)
		if err != nil {
			return nil, err
		}
		announcement := announcements[model.MemberKey(at.Node)]
		version := Version{Name: at.Node, Node: *node, Format: 1, stored: entry.Revision, announced: announcement.Revision, entered: entered[at.Node]}
		if member, _ := store.Decode[model.Member](announcement); member != nil && member.Root == node.Root {
			version.Format = member.Format
		}
		versions = append(versions, version)
	}
	return versions, nil
}

// Present reports whether the node is in touch with the store.
func (v Version) Present() bool { return v.entered != 0 }

// Forgotten reports whether the node has left the cluster.
func (v Version) Forgotten() bool { return !v.Node.Deleted.IsZero() }

// lags says why the node may not know a format, if so. An announcement can be
// out of date, since a belay that is put back to format 1 does not withdraw it.
func (v Version) lags(format int) string {
	switch {
	case !v.Present() && (v.Node.Off() || v.Forgotten()):
		return ""
	case v.Present() && (v.Format < format || v.announced < v.entered):
		return "upgrade belay on"
	case v.Format < format, !v.Present() && !v.Node.Stopped:
		return "start the newer belay on, or fence,"
	default:
		return ""
	}
}

// Awaited says what must be done before the store can rise to a format, if anything.
func Awaited(versions []Version, format int) string {
	lagging := map[string][]api.Ref{}
	for _, version := range versions {
		if remedy := version.lags(format); remedy != "" {
			lagging[remedy] = append(lagging[remedy], api.Ref{Kind: api.KindNode, Name: version.Name})
		}
	}
	var steps []string
	for _, remedy := range slices.Sorted(maps.Keys(lagging)) {
		slices.SortFunc(lagging[remedy], model.CompareRefs)
		steps = append(steps, remedy+" "+model.Enumerate(lagging[remedy]))
	}
	return strings.Join(steps, "; ")
}

// Raise brings a store to this belay's format, or finishes a rise that was
// interrupted. An older belay refuses the store from then on. If the format
// changes, the other writes are made in the same commit.
func Raise(ctx context.Context, s store.Store, with map[string][]byte) error {
	cluster, revision, err := store.Read[model.Cluster](ctx, s, model.ClusterKey)
	if err != nil || cluster == nil {
		return err
	}
	if cluster.Format < model.Format {
		cluster.Format, cluster.Relisting = model.Format, true
		txn := store.Txn{If: map[string]model.Revision{model.ClusterKey: revision}, Put: map[string][]byte{model.ClusterKey: model.Encode(cluster)}}
		maps.Copy(txn.Put, with)
		if _, err := s.Commit(ctx, txn); err != nil {
			return fmt.Errorf("raise the store to format %d: %w", model.Format, err)
		}
	}
	if !cluster.Relisting {
		return nil
	}
	if err := relistAll(ctx, s); err != nil {
		return err
	}
	return updateCluster(ctx, s, func(cluster *model.Cluster) { cluster.Relisting = false })
}

// relistAll has each node compare its data with the store again, since some
// volumes were not listed while an older belay could misread them.
func relistAll(ctx context.Context, s store.Store) error {
	entries, _, err := s.List(ctx, model.NodesPrefix)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if model.Parse(entry.Key).Kind != api.KindNode {
			continue
		}
		if err := edit(ctx, s, entry.Key, func(node *model.Node) { node.Unlisted++ }); err != nil {
			return err
		}
	}
	return nil
}

// Excuse marks as stopped a node whose belay is too old for the store. Losing
// touch with it is then not taken for a crash, and it is not powered off.
func Excuse(ctx context.Context, s store.Store, v Version) error {
	var put map[string][]byte
	if !v.Node.Stopped {
		v.Node.Stopped = true
		put = map[string][]byte{model.NodeKey(v.Name): model.Encode(v.Node)}
	}
	return v.commit(ctx, s, put)
}

// Withdraw removes a forgotten node's announcement, so that it is given no more keys.
func Withdraw(ctx context.Context, s store.Store, v Version) error {
	if v.announced == 0 {
		return nil
	}
	return v.commit(ctx, s, map[string][]byte{model.MemberKey(v.Name): nil})
}

// commit writes only if the node is still as it was read.
func (v Version) commit(ctx context.Context, s store.Store, put map[string][]byte) error {
	read := map[string]model.Revision{model.NodeKey(v.Name): v.stored, model.MemberKey(v.Name): v.announced}
	_, err := s.Commit(ctx, store.Txn{If: read, Put: put})
	return err
}
