package sim

import (
	"context"

	"github.com/belay-storage/belay/internal/core/records"
)

func (f recordFiles) Get(_ context.Context, key records.Key) (records.Record, error) {
	return f.volumeRecords[key.ID()], nil
}
