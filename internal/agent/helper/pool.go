package helper

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/agent/recordfiles"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/driver/hostpath"
	"github.com/belay-storage/belay/internal/driver/pool"
)

// The calls that touch the pool, whose disk can hang, but no single volume's data.
var (
	accept = define("accept", func(_ *points.Host, _ context.Context, r acceptRequest) ([]api.Acceptance, error) {
		if data, err := (recordfiles.Files{Root: r.Root}).Accept(r.Path); data != nil || err != nil {
			return data, err
		}
		pools, err := pool.Accept(r.Root, r.Path)
		if err != nil {
			return nil, err
		}
		paths, err := hostpath.Accept(r.Root, r.Path)
		return append(pools, paths...), err
	})
	listRecords = define("listing of the pool", func(_ *points.Host, ctx context.Context, r recordRequest) (records.Listing, error) {
		return r.Files.List(ctx)
	})
	openPools = define("opening of pools", func(_ *points.Host, ctx context.Context, r recordRequest) (map[string]string, error) {
		return r.Files.OpenPools(ctx, r.Paths)
	})
	vetPool   = defineCommand("check of a pool", func(_ *points.Host, _ context.Context, p pool.Pool) error { return p.Vet() })
	getRecord = define("read of a record", func(_ *points.Host, ctx context.Context, r recordRequest) (records.Record, error) {
		return r.Files.Get(ctx, r.Key)
	})
	putRecord = defineCommand("write of a record", func(_ *points.Host, ctx context.Context, r recordRequest) error {
		return r.Files.Put(ctx, r.Record)
	})
	dropRecord = defineCommand("removal of a record", func(_ *points.Host, ctx context.Context, r recordRequest) error {
		return r.Files.Drop(ctx, r.Key)
	})
)

type acceptRequest struct{ Root, Path string }

type recordRequest struct {
	Files  recordfiles.Files
	Record records.Record `json:",omitzero"`
	Key    records.Key    `json:",omitzero"`
	Paths  []string       `json:",omitempty"`
}

// Accept accepts a volume's data, or else pools and host paths, in the helper. If the path
// hangs, later calls for it wait for the first.
func (c *Client) Accept(ctx context.Context, path string) ([]api.Acceptance, error) {
	return accept.ask(ctx, route{client: c, volume: path}, acceptRequest{c.root, path})
}

// VetPool calls pool.Pool.Vet in the helper.
func (c *Client) VetPool(ctx context.Context, path string) error {
	return vetPool.do(ctx, route{client: c, repeat: true}, pool.At(c.root, path))
}

// OpenPools implements records.Pools.
func (c *Client) OpenPools(ctx context.Context, paths []string) (map[string]string, error) {
	return openPools.ask(ctx, route{client: c, repeat: true}, recordRequest{Files: recordfiles.Files{Root: c.root}, Paths: paths})
}

// Records returns the root's volume records, which the helper reads and writes.
func (c *Client) Records() records.Files { return remoteRecords{c, recordfiles.Files{Root: c.root}} }

type remoteRecords struct {
	client *Client
	files  recordfiles.Files
}

func (r remoteRecords) List(ctx context.Context) (records.Listing, error) {
	return listRecords.ask(ctx, route{client: r.client, volume: "records", repeat: true}, recordRequest{Files: r.files})
}

func (r remoteRecords) Get(ctx context.Context, key records.Key) (records.Record, error) {
	return getRecord.ask(ctx, route{client: r.client, volume: "record " + key.ID(), repeat: true}, recordRequest{Files: r.files, Key: key})
}

func (r remoteRecords) Put(ctx context.Context, record records.Record) error {
	return putRecord.do(ctx, route{client: r.client, volume: "record " + record.Key().ID()}, recordRequest{Files: r.files, Record: record})
}

func (r remoteRecords) Drop(ctx context.Context, key records.Key) error {
	return dropRecord.do(ctx, route{client: r.client, volume: "record " + key.ID()}, recordRequest{Files: r.files, Key: key})
}
