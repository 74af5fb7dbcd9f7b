package helper

import (
	"context"

	"github.com/belay-storage/belay/internal/agent/recordfiles"
	"github.com/belay-storage/belay/internal/core/records"
)

type recordRequest struct {
	Files  recordfiles.Files
	Record records.Record `json:",omitzero"`
	Key    records.Key    `json:",omitzero"`
}

var (
	listRecords = query("listing of the pool", func(_ callee, ctx context.Context, r recordRequest) (records.Listing, error) {
		return r.Files.List(ctx)
	})
	putRecord  = command("write of a record", func(_ callee, ctx context.Context, r recordRequest) error { return r.Files.Put(ctx, r.Record) })
	dropRecord = command("removal of a record", func(_ callee, ctx context.Context, r recordRequest) error { return r.Files.Drop(ctx, r.Key) })
)

// Records returns the root's volume records. They are in the pool, whose disk can hang.
func (c *Client) Records() records.Files { return remoteRecords{c, recordfiles.Files{Root: c.root}} }

type remoteRecords struct {
	client *Client
	files  recordfiles.Files
}

func (r remoteRecords) List(ctx context.Context) (records.Listing, error) {
	return listRecords.insist(ctx, route{client: r.client, volume: "records"}, recordRequest{Files: r.files})
}

func (r remoteRecords) Put(ctx context.Context, record records.Record) error {
	return putRecord.do(ctx, route{client: r.client, volume: "record " + record.Key().ID()}, recordRequest{Files: r.files, Record: record})
}

func (r remoteRecords) Drop(ctx context.Context, key records.Key) error {
	return dropRecord.do(ctx, route{client: r.client, volume: "record " + key.ID()}, recordRequest{Files: r.files, Key: key})
}
