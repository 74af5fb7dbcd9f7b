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

// nameState says why a name is in the catalog.
type nameState string

const (
	// listed is a claim that the store had when it was last asked.
	listed nameState = "listed"
	// assumed is a name that Docker was told exists, though this store has not confirmed it.
	// Docker may rely on that, so the name stays until it is a claim or is removed.
	assumed nameState = "assumed"
)

// catalog is the names that Docker is told are belay's volumes. Docker would make an empty
// local volume under any other name.
type catalog struct {
	path string
	log  *slog.Logger

	mu    sync.Mutex
	kept  catalogData
	saves sync.Mutex
}

type catalogData struct {
	Format  int                  `json:"format"`
	Store   string               `json:"store"`
	Volumes map[string]nameState `json:"volumes"`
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
	c := &catalog{path: path, log: log, kept: catalogData{catalogFormat, store, map[string]nameState{}, map[string]string{}}}
	maps.Copy(c.kept.Made, old.Made)
	for name, was := range old.Volumes {
		c.kept.Volumes[name] = was
		// A claim that a new store lacks has not been deleted: it is unknown.
		if old.Store != store {
			c.kept.Volumes[name] = assumed
		}
	}
	return c, nil
}

func (c *catalog) of(name string) nameState {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.kept.Volumes[name]
}

func (c *catalog) names() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.kept.Volumes))
}

// set records a name's state. An empty state forgets the name.
func (c *catalog) set(name string, now nameState) {
	if c.of(name) == now {
		return
	}
	c.change(func(volumes map[string]nameState) {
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

// relist replaces the listed names with the store's claims.
func (c *catalog) relist(names []string) {
	c.change(func(volumes map[string]nameState) {
		maps.DeleteFunc(volumes, func(_ string, was nameState) bool { return was == listed })
		for _, name := range names {
			volumes[name] = listed
		}
	})
}

func (c *catalog) change(edit func(map[string]nameState)) {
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

// save only logs a failure, so that a full disk stops no container.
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
