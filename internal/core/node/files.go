package node

import (
	"cmp"
	"context"
	"fmt"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

const defaultFileMode = 0o644

// readFiles fetches the content of a secret or configMap volume for one publish.
func readFiles(ctx context.Context, from store.Store, spec *model.Files) ([]driver.File, model.Revision, error) {
	data, revision, err := store.Read[api.Data](ctx, from, model.Key(spec.From))
	switch {
	case err != nil:
		return nil, 0, fmt.Errorf("read %s: %w", spec.From, err)
	case data == nil && spec.Optional:
		return nil, spec.Revision, nil
	case data == nil:
		return nil, 0, fmt.Errorf("%s does not exist; apply it", spec.From)
	}
	items := spec.Items
	if len(items) == 0 {
		for _, key := range sortedKeys(data.Values) {
			items = append(items, api.FileItem{Key: key, Path: key})
		}
	}
	var files []driver.File
	for _, item := range items {
		value, ok := data.Values[item.Key]
		if !ok && !spec.Optional {
			return nil, 0, fmt.Errorf("%s has no key %q; add it, or make the volume optional", spec.From, item.Key)
		}
		if ok {
			files = append(files, driver.File{Path: item.Path, Mode: *cmp.Or(item.Mode, spec.Mode, new(uint32(defaultFileMode))), Data: value})
		}
	}
	return files, revision, nil
}
