package points

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/treewalk"
)

// recountAfter catches changes deep in the quarantine, which only a walk shows.
const recountAfter = 10 * time.Minute

// Quarantined is one count of the quarantine.
type Quarantined struct {
	Bytes   int64
	Entries int
	// Stamp changes when an entry comes, goes, or has its own entries changed.
	Stamp string
	At    time.Time
}

// CountQuarantine returns the last count, unless the quarantine may have changed since.
func (h *Host) CountQuarantine(ctx context.Context, last Quarantined) (Quarantined, error) {
	dir := filepath.Join(h.root, layout.Quarantine)
	entries, err := names(dir)
	if err != nil {
		return last, err
	}
	stamps := make([]string, len(entries))
	for i, name := range entries {
		stat, _ := statUnmounted(filepath.Join(dir, name)) // the walk meets the same error
		stamps[i] = fmt.Sprint(name, stat.Ctim, stat.Nlink, stat.Size)
	}
	count := Quarantined{Entries: len(entries), Stamp: layout.Hash(stamps...), At: time.Now()}
	if count.Stamp == last.Stamp && time.Since(last.At).Abs() < recountAfter {
		return last, nil
	}
	for _, name := range entries {
		// What cannot be read is left out. Failing would mean a walk for every scrape.
		bytes, _ := treewalk.Space(ctx, filepath.Join(dir, name))
		count.Bytes += bytes
	}
	return count, ctx.Err()
}
