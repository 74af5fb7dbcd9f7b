//go:build system

package cluster

import (
	"errors"
	"regexp"
	"testing"

	"github.com/belay-storage/belay/test/sandbox"
)

func TestIdleVolumeIsResizedFromANodeThatIsNotTheController(t *testing.T) {
	_, a, b := pair(t)
	a.awaitNode("a", `"controller":true`)
	b.ok("volume", "create", "db", "--class=disk", "--size=16Mi")
	b.ok("volume", "resize", "db", "20Mi").Want(0, "from 16Mi to 20Mi")
	b.ok("volume", "resize", "db", "20Mi").Want(0, "unchanged")
	b.run("volume", "resize", "db", "1Pi").Want(1, "cannot grow to 1Pi")
	b.ok("volume", "create", "db", "--size=24Mi")
	sandbox.Eventually(t, func() error {
		if shown := a.ok("df").Stdout; !regexp.MustCompile(`(?m)^b .* 24Mi .* \d+s *$`).MatchString(shown) {
			return errors.New(shown)
		}
		return nil
	})
	b.server.Stop()
	b.ok("volume", "resize", "db", "+4Mi").Want(0, "from 24Mi to 28Mi")
}
