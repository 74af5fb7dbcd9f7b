// Package container tells whether belay runs in a container, and what it can
// learn of the host from there.
package container

import (
	"os"
	"slices"
	"strings"

	"github.com/belay-storage/belay/mounts"
)

// HostRoot leads to the host's files, given the host's PID namespace.
const HostRoot = "/proc/1/root"

// markers are the files by which Docker, Podman and Kubernetes show themselves.
var markers = []string{"/.dockerenv", "/run/.containerenv", "/var/run/secrets/kubernetes.io"}

// Marked reports whether a container runtime's variables or files are present.
func Marked() bool {
	if os.Getenv("container") != "" || os.Getenv("KUBERNETES_SERVICE_HOST") != "" {
		return true
	}
	// A machine whose disk was made from an image keeps that image's markers.
	if top, _, _ := mounts.At("/"); top.Root == "/" && strings.HasPrefix(top.Source, "/dev/") {
		return false
	}
	return slices.ContainsFunc(markers, func(path string) bool {
		_, err := os.Lstat(path)
		return err == nil
	})
}

// hostTable returns the table of PID 1 if that is in another mount namespace, as it
// is from a container that has the host's PID namespace. Otherwise it is nil.
func hostTable() mounts.Table {
	own, err := os.Readlink("/proc/self/ns/mnt")
	if first, _ := os.Readlink("/proc/1/ns/mnt"); err != nil || own == first {
		return nil
	}
	// Anyone may read PID 1's table, even a user who may not read its namespace link.
	table, err := mounts.ReadPID(1)
	top, _, _ := mounts.At("/")
	if err != nil || slices.ContainsFunc(table, func(m mounts.Mount) bool { return m.ID == top.ID }) {
		return nil
	}
	return table
}
