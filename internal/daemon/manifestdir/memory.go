package manifestdir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"

	"github.com/belay-storage/belay/internal/linux/durable"
)

const format = 1

// memory is what a source must know that the store does not.
type memory struct {
	Format     int        `json:"format"`
	Dir        string     `json:"dir"`
	Filesystem filesystem `json:"filesystem"`
	// Inodes has the files that declare something, by name. It shows that a file
	// which cannot be read is one of them under a new name.
	Inodes map[string]string `json:"inodes,omitempty"`
}

// recall reads the state file each time, since the operator may have removed it.
func (s *Source) recall() error {
	path := s.config.State
	data, err := os.ReadFile(path)
	var found memory
	if err == nil {
		err = json.Unmarshal(data, &found)
	}
	switch {
	case found.Format > format:
		return fmt.Errorf("%s has format %d, and this belay reads up to %d; use a newer belay", path, found.Format, format)
	case errors.Is(err, fs.ErrNotExist):
		if s.saved {
			s.known, s.saved = memory{}, false
		}
	case err != nil || found.Format < 1:
		return fmt.Errorf("%s is damaged; remove it, and belay will take the directory as it is now, releasing nothing", path)
	case s.saved || s.known.Format == 0:
		s.known, s.saved = found, true
	}
	return nil
}

// remember goes on from memory if the disk is full, so that removing a file
// still releases its workloads.
func (s *Source) remember(next memory) error {
	next.Format = format
	if len(next.Inodes) == 0 {
		next.Inodes = nil
	}
	if s.saved && reflect.DeepEqual(next, s.known) {
		return nil
	}
	data, err := json.MarshalIndent(next, "", "  ")
	if err == nil {
		err = durable.WriteFile(s.config.State, append(data, '\n'))
	}
	s.known, s.saved = next, err == nil
	return err
}
