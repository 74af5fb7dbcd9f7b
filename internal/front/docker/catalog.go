package docker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/linux/durable"
)

const (
	catalogFile   = "docker.json"
	catalogFormat = 1
)

// standing says why a name is in the catalog.
type standing string

const (
	// listed is a claim that the store had when it was last asked.
	listed standing = "listed"
	// assumed is a name that was said to exist without this store's word. Docker
	// may rely on that, so it stays until it is a claim or is removed.
	assumed standing = "assumed"
)

// catalog is the names that are said to be belay's volumes. To Docker, any
// other name is free for an empty local volume.
type catalog struct {
	path string
	log  *slog.Logger

	mu    sync.Mutex
	kept  catalogData
	saves sync.Mutex
}

type catalogData struct {
	Format  int                 `json:"format"`
	Store   string              `json:"store"`
	Volumes map[string]standing `json:"volumes"`
	// Made has the UID of each claim that Docker created. Losing it only keeps data.
	Made map[string]string `json:"made,omitempty"`
}

func openCatalog(path, store string, log *slog.Logger) (*catalog, error) {
	var old catalogData
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &old)
	}
	if old.Format > catalogFormat {
		return nil, fmt.Errorf("%s has format %d, and this belay knows only %d; run the newer belay", path, old.Format, catalogFormat)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn("the list of Docker's volumes cannot be read, and is made again from the store", "path", path, "error", err)
	}
	c := &catalog{path: path, log: log, kept: catalogData{catalogFormat, store, map[string]standing{}, map[string]string{}}}
	maps.Copy(c.kept.Made, old.Made)
	for name, was := range old.Volumes {
		c.kept.Volumes[name] = was
		// A new store's silence about a claim is not its deletion.
		if old.Store != store {
			c.kept.Volumes[name] = assumed
		}
	}
	return c, nil
}

func (c *catalog) of(name string) standing {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.kept.Volumes[name]
}

func (c *catalog) names() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.kept.Volumes))
}

// set gives a name its standing. An empty one forgets it.
func (c *catalog) set(name string, now standing) {
	if c.of(name) == now {
		return
	}
	c.change(func(volumes map[string]standing) {
		volumes[name] = now
		if now == "" {
			delete(volumes, name)
		}
	})
}

// noteMade records that Docker created a claim.
func (c *catalog) noteMade(claim api.Claim) {
	c.mu.Lock()
	c.kept.Made[claim.Name] = claim.UID
	c.mu.Unlock()
	c.save()
}

func (c *catalog) made(claim api.Claim) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.kept.Made[claim.Name] == claim.UID
}

// relist takes the store's word on every claim.
func (c *catalog) relist(names []string) {
	c.change(func(volumes map[string]standing) {
		maps.DeleteFunc(volumes, func(_ string, was standing) bool { return was == listed })
		for _, name := range names {
			volumes[name] = listed
		}
	})
}

func (c *catalog) change(edit func(map[string]standing)) {
	c.mu.Lock()
	before := maps.Clone(c.kept.Volumes)
	edit(c.kept.Volumes)
	maps.DeleteFunc(c.kept.Made, func(name, _ string) bool { return c.kept.Volumes[name] == "" })
	same := maps.Equal(before, c.kept.Volumes)
	c.mu.Unlock()
	if !same {
		c.save()
	}
}

// save fails no request, so that a full disk stops no container.
func (c *catalog) save() {
	c.saves.Lock()
	defer c.saves.Unlock()
	c.mu.Lock()
	data, err := json.Marshal(c.kept)
	c.mu.Unlock()
	if err == nil {
		err = durable.WriteFile(c.path, data)
	}
	if err != nil {
		c.log.Warn("the list of Docker's volumes cannot be saved", "error", err)
	}
}
