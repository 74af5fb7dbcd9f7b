package mounts_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

var lines = map[string]mounts.Mount{
	`36 35 98:300 /a\040b /m\012\134n rw,noatime shared:2 master:3 propagate_from:1 future:9 - fuse.x\040y \043dev rw,a=b c`: {
		ID: 36, Parent: 35, Device: unix.Mkdev(98, 300), Root: "/a b", Path: "/m\n\\n", Options: "rw,noatime",
		Shared: 2, Master: 3, PropagateFrom: 1, Type: "fuse.x y", Source: "#dev", SuperOptions: "rw,a=b c",
	},
	`2 1 0:5 /gone//deleted /- ro unbindable - tmpfs  rw`: {
		ID: 2, Parent: 1, Device: 5, Root: "/gone", Deleted: true, Path: "/-", Options: "ro", Unbindable: true,
		Type: "tmpfs", SuperOptions: "rw",
	},
	`1 1 0:4 mnt:[7] /a\9\777\04 rw - nsfs - rw`: {
		ID: 1, Parent: 1, Device: 4, Root: "mnt:[7]", Path: `/a\9\777\04`, Options: "rw", Type: "nsfs", Source: "-", SuperOptions: "rw",
	},
}

func TestParseReadsEveryField(t *testing.T) {
	for line, want := range lines {
		if got, err := mounts.Parse([]byte(line + "\n")); !slices.Equal(got, mounts.Table{want}) {
			t.Errorf("%s:\n got %+v, %v\nwant %+v", line, got, err, want)
		}
	}
}

func TestParseNamesTheBadLine(t *testing.T) {
	for _, line := range []string{
		"2", "2 1 0:1 / / rw", "2 1 0:1 / / rw - tmpfs none", "x 1 0:1 / / rw - a b rw", "-2 1 0:1 / / rw - a b rw",
		"2 1 0 / / rw - a b rw", "2 1 0:1 / / rw shared: - a b rw", "2 1 0:99999999999 / / rw - a b rw",
	} {
		table, err := mounts.Parse([]byte("1 1 0:1 / / rw - a b rw\n" + line))
		if table != nil || err == nil || !strings.Contains(err.Error(), "line 2") {
			t.Errorf("%q gave %v, %v", line, table, err)
		}
	}
}

func TestOptionHonoursQuotesAndEscapes(t *testing.T) {
	m := mounts.Mount{
		Options:      "rw,nosuid",
		SuperOptions: `rw,odd=a"b,context="u:r:t:s0:c1,ro,c2",dir=/a\054b,open="x,errors=remount-ro,last="p,q"`,
	}
	for name, want := range map[string]string{
		"nosuid": "", "odd": `a"b`, "context": "u:r:t:s0:c1,ro,c2", "dir": "/a,b", "open": `"x`, "errors": "remount-ro", "last": "p,q",
	} {
		if got, ok := m.Option(name); !ok || got != want {
			t.Errorf("%s is %q, %v; want %q", name, got, ok, want)
		}
	}
	if _, ok := m.Option("suid"); ok || m.ReadOnly() {
		t.Error("part of an option was taken for one")
	}
	if !(mounts.Mount{Options: "rw", SuperOptions: "ro"}).ReadOnly() || !(mounts.Mount{Options: "ro", SuperOptions: "rw"}).ReadOnly() {
		t.Error("a read-only mount was taken for writable")
	}
}

func FuzzParse(f *testing.F) {
	for line := range lines {
		f.Add([]byte(line))
	}
	f.Add([]byte("1 2 0:1 / /a rw shared:1 master:2 - a b x=\"\n2 1 0:1 / /a rw shared:2 master:1 - a b rw\n1 1 0:1 / / rw - a b rw"))
	if own, err := os.ReadFile("/proc/self/mountinfo"); err == nil {
		f.Add(own)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		table, err := mounts.Parse(data)
		if err != nil {
			return
		}
		s := &mounts.Scan{Namespaces: []mounts.Namespace{{Mounts: table}}}
		ns, under := &s.Namespaces[0], table.Under("/")
		for _, m := range table {
			if strings.HasPrefix(m.Path, "/") && !slices.Contains(under, m) {
				t.Errorf("%+v is not under /", m)
			}
			if holder, ok := table.Holding(m.Path); ok {
				if _, ok := holder.Place(m.Path); !ok {
					t.Errorf("%+v cannot hold %q", holder, m.Path)
				}
			}
			m.Option("x")
			_ = s.Propagates(ns, m.Path, ns, table[0].Path) // any answer will do, so long as there is one
		}
	})
}
