package mounts

import (
	"path/filepath"
	"slices"
	"strings"
)

// Place is a directory or file named from the root of its filesystem. Unlike a
// path, it is the same in every namespace and through every bind mount.
type Place struct {
	// Device is a [Mount.Device], which is not always what stat reports.
	Device uint64
	// Path is "/" for the whole filesystem.
	Path string
}

// Contains reports whether other is p or lies beneath it.
func (p Place) Contains(other Place) bool {
	return p.Device == other.Device && (p.Path == "/" || p.Path != "" && within(other.Path, p.Path))
}

// Place returns the place that m shows at path, or false if path is not at or
// beneath m.Path. It does not know of other mounts: see [Table.Holding].
func (m Mount) Place(path string) (Place, bool) {
	path = filepath.Clean(path)
	if !within(path, m.Path) {
		return Place{}, false
	}
	return Place{m.Device, filepath.Join(m.Root, strings.TrimPrefix(path, m.Path))}, true
}

// Origin returns the place that is mounted.
func (m Mount) Origin() Place { return Place{m.Device, m.Root} }

// Paths returns every path that leads to p, leaving out those that another mount hides.
func (t Table) Paths(p Place) []string {
	var paths []string
	for _, m := range t {
		if m.Deleted || !m.Origin().Contains(p) {
			continue
		}
		path := filepath.Join(m.Path, strings.TrimPrefix(p.Path, m.Root))
		if holder, _ := t.Holding(path); holder.ID == m.ID {
			paths = append(paths, path)
		}
	}
	return paths
}

// Entry is a mount and the namespace that it is in.
type Entry struct {
	Namespace *Namespace
	Mount     Mount
}

// NamespaceOf returns the namespace of a process, or nil if the scan did not
// see it. If its threads are in several, it returns one of them.
func (s *Scan) NamespaceOf(pid int) *Namespace {
	for i := range s.Namespaces {
		if slices.ContainsFunc(s.Namespaces[i].Processes, func(p Process) bool { return p.PID == pid }) {
			return &s.Namespaces[i]
		}
	}
	return nil
}

// MountsOf returns the mounts, in every namespace, of p or of something beneath
// it. Given a mount's [Mount.Origin], that is the mount, its copies and the binds
// taken from it. A mount whose root was deleted counts only when p is the whole
// filesystem, since its old name may belong to something else by now.
func (s *Scan) MountsOf(p Place) []Entry {
	var entries []Entry
	for i := range s.Namespaces {
		ns := &s.Namespaces[i]
		for _, m := range ns.Mounts {
			if p.Contains(m.Origin()) && (!m.Deleted || p.Path == "/") {
				entries = append(entries, Entry{ns, m})
			}
		}
	}
	return entries
}

// MountsOn returns the mounts, in every namespace, whose mount point is p or
// lies beneath it. Removing that directory would detach them.
func (s *Scan) MountsOn(p Place) []Entry {
	var entries []Entry
	for i := range s.Namespaces {
		ns := &s.Namespaces[i]
		parents := map[int]*Mount{}
		for j := range ns.Mounts {
			if m := &ns.Mounts[j]; m.Device == p.Device {
				parents[m.ID] = m
			}
		}
		for _, m := range ns.Mounts {
			parent := parents[m.Parent]
			if parent == nil || m.Parent == m.ID {
				continue
			}
			if point, ok := parent.Place(m.Path); ok && p.Contains(point) {
				entries = append(entries, Entry{ns, m})
			}
		}
	}
	return entries
}
