//go:build system

package operations

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

// Each transaction is pgbench's own, and also stores 256 KiB that do not compress, so
// that the database fills its volume in seconds. Everything is on the volume, and the
// server has no port.
const underPgbench = `set -e
cd "$2"
initdb --no-sync -A trust data >/dev/null
printf '%s\n' "listen_addresses = ''" "unix_socket_directories = '$PWD'" >>data/postgresql.conf
pg_ctl -D data -l log -w start
trap 'pg_ctl -D data -m fast stop; cat log' EXIT
export PGHOST=$PWD
pgbench -q -i -s 2
psql -c 'create table notes (body text); alter table notes alter body set storage external'
pgbench --show-script tpcb-like 2>&1 | sed "s/^END;/INSERT INTO notes VALUES (repeat('x', 262144)); END;/" >script
pgbench -n -s 2 -c 4 -t 600 -f script
psql -Atc "select 'stored: ' || count(*) from notes"
`

func TestPostgresUnderPgbenchLosesNoTransactionWhileItsVolumeGrows(t *testing.T) {
	needXFS(t)
	sandbox.NeedPrograms(t, "runuser")
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pgbench")
	if len(found) == 0 {
		sandbox.Skip(t, "needs Debian's postgresql")
	}
	h := harness.New(t)
	h.Must(os.Chmod(h.Dir, 0o755))
	server := h.Serve()
	h.Apply(diskClass("xfs", "", onXFS))
	h.OK("volume", "create", "db", "--class", "xfs", "--size", "300Mi", "--grow-at", "80%", "--grow-limit", "10Gi")
	data := h.Dir + "/db"
	script := h.Write("script", "PATH=$1:$PATH\n"+underPgbench)
	result := h.Run("run", "-v", "db:"+data, "--", "sh", "-c", `chown postgres "$2" && exec runuser -u postgres -- sh "$0" "$@"`, script, filepath.Dir(found[0]), data)
	result.Want(0, "processed: 2400/2400", "number of failed transactions: 0 ", "stored: 2400")
	if strings.Contains(result.Stdout, "No space left") {
		t.Errorf("the server ran out of room:\n%s", result.Stdout)
	}
	var growths []string
	for line := range strings.Lines(server.Result().Stderr) {
		if strings.Contains(line, "growing by itself from") {
			growths = append(growths, line)
		}
	}
	t.Log("\n", growths)
	if len(growths) < 3 {
		t.Errorf("the volume grew %d times", len(growths))
	}
	h.OK("volume", "check", "db")
	h.WantNothingLeft()
}
