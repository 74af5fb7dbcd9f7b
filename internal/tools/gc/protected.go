package gc

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/treewalk"
	"github.com/belay-storage/belay/internal/store/local/bolt"
)

// protectedIn returns nil unless the directory is a root that has a protected volume, or
// has the records of one. A pool outside its root is kept whatever it holds.
func protectedIn(dir int, name string, root bool) *rootError {
	var volume *model.Volume
	switch {
	case root:
		volume = cmp.Or(protectedInRecords(dir, pool.Records, 1), protectedInRecords(dir, path.Join(layout.Volumes, pool.Records), 0))
	case name == pool.Records:
		volume = protectedInRecords(dir, ".", 1)
	}
	if root && volume == nil {
		// The store also knows of pools on other disks. If it cannot be read, holdings says so.
		_, _ = countIn(dir, layout.Store, func(file string) (_ int, err error) {
			volume, err = protectedInStore(file)
			return 0, err
		})
	}
	if volume == nil {
		return nil
	}
	return &rootError{why: "it has the data or the record of the protected volume " + volume.Name, protected: volume}
}

// protectedInRecords reads a directory of records, and so many levels of directories in it.
func protectedInRecords(at int, relative string, depth int) *model.Volume {
	dir, err := treewalk.OpenDir(at, relative)
	if err != nil {
		return nil
	}
	defer unix.Close(dir)
	names, _ := listNames(dir) // The walk reports a directory that cannot be read.
	for _, name := range names {
		var volume *model.Volume
		switch id, isRecord := strings.CutSuffix(name, ".json"); {
		case isRecord && layout.IsHash(id):
			volume = protectedInRecord(dir, name)
		case depth > 0:
			volume = protectedInRecords(dir, name, depth-1)
		}
		if volume != nil {
			return volume
		}
	}
	return nil
}

func protectedInRecord(dir int, name string) *model.Volume {
	var record records.Record
	_, err := countIn(dir, name, func(file string) (int, error) {
		data, err := os.ReadFile(file)
		if err != nil {
			return 0, err
		}
		return 0, json.Unmarshal(data, &record)
	})
	if err != nil || !record.Volume.Guard.Protected {
		return nil
	}
	return &record.Volume
}

func protectedInStore(file string) (*model.Volume, error) {
	s, _, err := bolt.Open(file, true)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	entries, _, err := s.List(context.Background(), model.Prefix(api.KindVolume, ""))
	for _, entry := range entries {
		if volume, _ := store.Decode[model.Volume](entry); volume != nil && volume.Guard.Protected {
			return volume, nil
		}
	}
	return nil, err
}

// keepProtected is all that is still kept inside a root which the user has named.
func keepProtected(dir int, name string) error {
	if err := protectedIn(dir, name, isRoot(dir)); err != nil {
		return err
	}
	return nil
}
