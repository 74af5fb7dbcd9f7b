package points

import (
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/mounts"
)

// Interrogate asks a mount, open as fd, whether it works. The detail goes on
// from the mount's path. It blocks for as long as the mount is hung.
func Interrogate(fd int, m mounts.Mount) (health node.Health, detail string) {
	reply := interrogate(fd, m)
	return reply.health, reply.detail
}
