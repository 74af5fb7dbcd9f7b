// Package manifest translates Kubernetes manifests into belay's own types, and
// remembers the line that each field came from.
//
// It reads the syntax tree itself. Kubernetes' Go types know no line numbers,
// and every command would pay for them at start-up.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

const (
	maxFileSize  = 4 << 20
	maxTotalSize = 16 << 20
	stdinName    = "<stdin>"
)

// errEmpty is input with no document at all.
var errEmpty = errors.New("holds no manifest")

// Set is what some manifests declare.
type Set struct {
	// Objects has passed validate.Objects.
	Objects api.Objects
	// Notices says what was skipped or left out, each with its file and line.
	Notices []string

	namespace string
	size      int
	documents int
	sources   map[api.Ref][]*source
}

// Load reads files, the manifests directly in directories, and for "-" stdin.
// A namespace that is not empty is that of every namespaced object.
func Load(paths []string, stdin io.Reader, namespace string) (*Set, error) {
	s := &Set{namespace: namespace}
	for _, path := range paths {
		var err error
		if path == "-" {
			err = s.read(stdinName, stdin)
		} else {
			err = s.readPath(path)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(paths) == 1 && paths[0] == "-" {
		return s.finish(stdinName)
	}
	return s.finish(strings.Join(paths, ", "))
}

// Parse reads the contents of one file, as Load does. Messages call it name.
func Parse(name string, data []byte, namespace string) (*Set, error) {
	s := &Set{namespace: namespace}
	if err := s.parse(name, data); err != nil {
		return nil, err
	}
	return s.finish(name)
}

func (s *Set) readPath(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return fmt.Errorf("cannot read manifest: %w", err)
	}
	if !info.IsDir() {
		return s.readFile(path)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return fmt.Errorf("cannot list manifests: %w", err)
	}
	for _, entry := range entries {
		// Not filepath.Join, which would resolve "link/.." differently from ReadDir.
		name := strings.TrimSuffix(path, "/") + "/" + entry.Name()
		if !isManifest(entry) {
			if entry.IsDir() && !isHidden(entry) && holdsManifests(name) {
				s.Notices = append(s.Notices, name+": skipped: to read this directory too, give it a -f of its own")
			}
			continue
		}
		// Opening a named pipe would wait for ever.
		if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
			s.Notices = append(s.Notices, name+": skipped: not a regular file")
		} else if err := s.readFile(name); err != nil {
			return err
		}
	}
	return nil
}

func isHidden(entry os.DirEntry) bool { return strings.HasPrefix(entry.Name(), ".") }

func isManifest(entry os.DirEntry) bool {
	return !isHidden(entry) && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name())))
}

func holdsManifests(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return slices.ContainsFunc(entries, isManifest)
}

func (s *Set) readFile(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return fmt.Errorf("cannot read manifest: %w", err)
	}
	defer file.Close()
	return s.read(name, file)
}

func (s *Set) read(name string, r io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", name, err)
	}
	return s.parse(name, data)
}

func (s *Set) parse(name string, data []byte) error {
	s.size += len(data)
	switch {
	case len(data) > maxFileSize:
		return fmt.Errorf("%s: %w", name, invalid("the file is larger than the limit of %s; split it", bytesize.Format(maxFileSize)))
	case s.size > maxTotalSize:
		return fmt.Errorf("%s: %w", name, invalid("the files together are larger than the limit of %s; apply fewer at once", bytesize.Format(maxTotalSize)))
	}
	documents, err := decode(name, data)
	if err != nil {
		return err
	}
	for _, document := range documents {
		s.documents++
		if err := s.add(name, document, header{}); err != nil {
			return err
		}
	}
	return nil
}

func (s *Set) finish(name string) (*Set, error) {
	if s.documents == 0 {
		return nil, fmt.Errorf("%s: %w", name, errEmpty)
	}
	// Each object has passed alone, so what is left to find is a repeated name.
	err := validate.Objects(&s.Objects)
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		if sources := s.sources[refusal.Ref]; len(sources) > 1 {
			refusal.Message += " (the first is at " + sources[0].position(refusal.Field) + ")"
		}
		return nil, s.Locate(err)
	}
	return s, err
}

// CheckAny refuses a set in which every object was skipped.
func (s *Set) CheckAny() error {
	if len(s.Objects.Refs()) > 0 {
		return nil
	}
	return invalid("the manifests hold no object that belay reads; " +
		"it reads Pod, PersistentVolumeClaim, PersistentVolume, StorageClass, CSIDriver, Secret and ConfigMap")
}

// Locate puts "file:line: " before an *api.Error about one of the set's
// objects, and returns any other error as it is.
func (s *Set) Locate(err error) error {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		if sources := s.sources[refusal.Ref]; len(sources) > 0 {
			return sources[len(sources)-1].locate(err)
		}
	}
	return err
}

func invalid(format string, args ...any) *api.Error {
	return &api.Error{Code: api.CodeInvalid, Message: fmt.Sprintf(format, args...)}
}

func at(file string, line int, err error) error { return fmt.Errorf("%s:%d: %w", file, line, err) }
