// Package deleting tests "belay rm" and "belay gc" as processes, on real mounts.
package deleting
