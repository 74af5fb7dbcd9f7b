//go:build system

package identity

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// inVolume runs a script with claim db at $1, and returns the last line that it printed.
func inVolume(h *harness.Host, script string, flags ...string) string {
	at := h.Dir + "/mnt"
	args := slices.Concat([]string{"run", "-v", "db:" + at}, flags, []string{"--", "sh", "-ec", script, "sh", at})
	lines := strings.Split(strings.TrimSpace(h.OK(args...).Stdout), "\n")
	return lines[len(lines)-1]
}

func wantOwner(t *testing.T, h *harness.Host, want string, flags ...string) {
	t.Helper()
	if got := inVolume(h, `stat -c %u:%g "$1"`, flags...); got != want {
		t.Fatalf("the owner is %s, want %s", got, want)
	}
}

func TestOwnerIsGivenOnceAndOnlyToANewVolume(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	t.Parallel()
	for _, driver := range []string{api.ClassDir, api.ClassDisk, testdriver.DefaultName} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			h.Driver(testdriver.Config{})
			h.Apply(class(driver, api.Retain))
			wantOwner(t, h, "70:71", "--class=test", "--size=16Mi", "--owner=70:71", "--access=RWOP")
			h.OK("get", "claim", "db", "-o", "json").Want(0, "ReadWriteOncePod")
			inVolume(h, `chown 0:0 "$1"`)
			wantOwner(t, h, "0:0")
			h.OK("delete", "claim", "db")
			wantOwner(t, h, "0:0", "--owner=72", "--access=RWOP")
		})
	}
}

func TestInitdbWorksInAVolumeThatItsUserOwns(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "setpriv")
	initdb, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(initdb) == 0 {
		sandbox.Skip(t, "PostgreSQL is not installed")
	}
	t.Parallel()
	h := harness.New(t)
	h.OK("volume", "create", "db", "--owner", "postgres")
	// The test's own directories are closed to other users.
	h.OK("run", "-v", "db:/mnt", "--", "setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups",
		"env", "-C", "/", initdb[0], "--no-sync", "/mnt").Want(0, "Success")
}

func TestOwnerThatOnlyTheNameServiceKnowsIsFound(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	getent := h.Write("bin/getent", "#!/bin/sh\n[ \"$2 $3\" = 'passwd ldap-user' ] && echo ldap-user:x:5001:5002::/:/bin/sh\n")
	h.Must(os.Chmod(getent, 0o755))
	h.Env = []string{"PATH=" + filepath.Dir(getent) + ":" + os.Getenv("PATH")}
	h.OK("volume", "create", "db", "--owner", "ldap-user")
	h.OK("get", "claim", "db", "-o", "json").Want(0, `"belay/owner": "5001:5002"`)
	h.Run("volume", "create", "other", "--owner", "nobody-at-all").Want(2, "knows no user")
}
