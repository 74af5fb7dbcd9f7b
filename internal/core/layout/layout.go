// Package layout names everything beneath a belay root. It does no I/O.
//
// Points are named from hashes alone, so no name or handle can lead outside the
// root, and applying the same manifest to a new store arrives at the same paths.
package layout

import (
	"crypto/sha256"
	"encoding/hex"
	"path"
	"strconv"
	"strings"
)

// DefaultRoot is the root of a command that names none.
const DefaultRoot = "/var/lib/belay"

// The entries of a root.
const (
	Socket     = "belay.sock"
	Identity   = "root.json"
	Store      = "store.db"
	Journal    = "journal.db"
	Drivers    = "drivers"
	Volumes    = "volumes"
	Staging    = "staging"
	Workloads  = "workloads"
	Quarantine = "quarantine"
	Paths      = "paths"
	Pools      = "pools"
	// Docker holds the paths that containers are given, and exists once `serve --docker` has run.
	Docker = "docker"
)

// The entries of a point's directory.
const (
	MountName  = "mount"
	MarkerName = "volume.json"
	// SubPathPrefix starts the name of each subPath's mount point.
	SubPathPrefix = "sub-"
)

const hashLength = 24

// Hash is a short name for a sequence of strings. Stored paths and keys are
// made with it, so it can never change.
func Hash(parts ...string) string {
	text := make([]byte, 0, 256)
	for _, part := range parts {
		text = append(append(strconv.AppendInt(text, int64(len(part)), 10), ':'), part...)
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:hashLength/2])
}

// IsHash reports whether Hash could have returned s.
func IsHash(s string) bool {
	return len(s) == hashLength && strings.Trim(s, "0123456789abcdef") == ""
}

// VolumeID identifies a volume, whatever objects name it.
func VolumeID(driver, handle string) string { return Hash(driver, handle) }

// TargetID identifies one volume of one workload.
func TargetID(namespace, workload, volume string) string { return Hash(namespace, workload, volume) }

// Point is a place where belay has a volume mounted: its staging directory if
// Target is empty, and otherwise a workload's target.
type Point struct {
	Volume string
	Target string
}

// Dir is the directory that holds the point's mount points and marker.
func (p Point) Dir(root string) string {
	if p.Target == "" {
		return path.Join(root, Staging, p.Volume)
	}
	return path.Join(root, Workloads, p.Volume+"-"+p.Target)
}

// Mount is the path that the driver is given.
func (p Point) Mount(root string) string { return path.Join(p.Dir(root), MountName) }

// Marker is the file that names the volume in case the journal is lost.
func (p Point) Marker(root string) string { return path.Join(p.Dir(root), MarkerName) }

// SubPath is where a subPath of the target's volume is bound.
func (p Point) SubPath(root, subPath string) string {
	return path.Join(p.Dir(root), SubPathPrefix+Hash(subPath))
}

// ParsePoint returns the point that a path, relative to the root, is in.
func ParsePoint(relative string) (Point, bool) {
	parent, rest, _ := strings.Cut(relative, "/")
	name, _, _ := strings.Cut(rest, "/")
	volume, target, _ := strings.Cut(name, "-")
	switch {
	case parent == Staging && IsHash(name):
		return Point{Volume: name}, true
	case parent == Workloads && IsHash(volume) && IsHash(target):
		return Point{Volume: volume, Target: target}, true
	default:
		return Point{}, false
	}
}
