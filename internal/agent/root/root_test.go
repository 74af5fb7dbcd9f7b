package root

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("want an error with %q, got %v", words, err)
	}
}

func open(t *testing.T, dir string) *Root {
	t.Helper()
	r, err := Lock(dir, true)
	must(t, err)
	t.Cleanup(r.Unlock)
	return r
}

func tmpfs(t *testing.T, dir, options string) string {
	t.Helper()
	must(t, os.MkdirAll(dir, 0o700))
	must(t, unix.Mount("test", dir, "tmpfs", 0, options))
	return dir
}

func under(t *testing.T, dir string) mounts.Table {
	t.Helper()
	table, err := mounts.Read()
	must(t, err)
	return table.Under(dir)
}

func TestRootIsSharedOnceAndStaysLocked(t *testing.T) {
	for name, reach := range map[string]func(dir string) string{
		"plain":     func(dir string) string { return dir + "/a/root" },
		"long path": func(dir string) string { return dir + strings.Repeat("/"+strings.Repeat("x", 200), 10) },
		"dangling link": func(dir string) string {
			must(t, os.Symlink("real/root", dir+"/link"))
			return dir + "/link"
		},
		"killed after the bind": func(dir string) string {
			must(t, unix.Mount(dir, dir, "", unix.MS_BIND, ""))
			return dir
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := reach(sandbox.Dir(t))
			for range 2 {
				r := open(t, dir)
				must(t, r.Prepare())
				if table := under(t, r.Path); len(table) != 1 || table[0].Shared == 0 {
					t.Fatalf("mounts: %+v", table)
				}
				if _, err := Lock(dir, false); !errors.Is(err, ErrLocked) {
					t.Fatal(err)
				}
				r.Unlock()
			}
		})
	}
}

func TestRootOnSharedMountIsNotBound(t *testing.T) {
	dir := tmpfs(t, sandbox.Dir(t), "")
	must(t, unix.Mount("", dir, "", unix.MS_SHARED, ""))
	must(t, open(t, dir+"/root").Prepare())
	if table := under(t, dir+"/root"); len(table) != 0 {
		t.Errorf("mounts: %+v", table)
	}
}

func TestMountsInRootAreNeitherHiddenNorDoubled(t *testing.T) {
	dir := sandbox.Dir(t)
	outer := tmpfs(t, tmpfs(t, dir+"/volumes", ""), "")
	must(t, unix.Mount("", outer, "", unix.MS_SHARED, ""))
	file := tmpfs(t, outer+"/inner", "") + "/file"
	must(t, os.WriteFile(file, []byte("canary"), 0o600))
	must(t, open(t, dir).Prepare())
	if data, err := os.ReadFile(file); string(data) != "canary" {
		t.Error(string(data), err)
	}
	if table := under(t, outer); len(table) != 3 {
		t.Errorf("mounts: %+v", table)
	}
}

func TestLockWithoutCreateMakesNothing(t *testing.T) {
	dir := sandbox.Dir(t)
	for _, path := range []string{dir, dir + "/missing"} {
		if _, err := Lock(path, false); !errors.Is(err, fs.ErrNotExist) {
			t.Error(path, err)
		}
	}
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		t.Error(entries)
	}
}

func TestUnfitDirectoriesAreRefused(t *testing.T) {
	dir := sandbox.Dir(t)
	must(t, os.MkdirAll(dir+"/staging/site", 0o700))
	must(t, os.WriteFile(dir+"/file", nil, 0o600))
	must(t, os.Symlink("loop/x", dir+"/loop"))
	for path, words := range map[string]string{
		"":  "empty",
		dir: "did not make", dir + "/file": "not a directory", dir + "/loop": "links",
	} {
		_, err := Lock(path, true)
		wantError(t, err, words)
	}
}

func TestSystemDirectoriesAreNoRoots(t *testing.T) {
	for path, want := range map[string]bool{"/": true, "/var/lib": true, "/sys/fs": true, "/system": false, layout.DefaultRoot: false} {
		if belongsToSystem(path) != want {
			t.Errorf("%s: want %v", path, want)
		}
	}
}

func TestNewRootWaitsForItsDisk(t *testing.T) {
	dir := sandbox.Dir(t)
	disk, fstab := dir+"/big disk", dir+"/etc/fstab"
	must(t, os.Mkdir(dir+"/etc", 0o700))
	must(t, os.Symlink("big disk", dir+"/link"))
	must(t, os.Mkdir(disk, 0o700))
	try := func(line, root string) error {
		must(t, os.WriteFile(fstab, []byte(line+"\n"), 0o600))
		r, err := lock(root, true, dir)
		if err == nil {
			defer r.Unlock()
			err = r.SetIdentity(Identity{})
		}
		return err
	}
	required := "/dev/md0 " + dir + `/big\040disk/ ext4 nofail 0 2`
	for _, line := range []string{required, "/dev/md0 " + dir + `/\142ig\040disk ext4`, "/dev/md0 " + dir + "/link ext4"} {
		for _, root := range []string{disk, disk + "/a/root", dir + "/link/root"} {
			wantError(t, try(line, root), "mounts /dev/md0 at "+disk)
		}
	}
	if entries, _ := os.ReadDir(disk); len(entries) > 0 {
		t.Error(entries)
	}
	must(t, try(required, disk+"2"))
	must(t, try("#"+required, disk+"/commented"))
	must(t, try(strings.Replace(required, "nofail", "ro,noauto", 1), disk+"/old"))
	must(t, try(required, disk+"/old"))
	must(t, try(required, tmpfs(t, disk, "")+"/new"))
}

func TestIdentityIsKeptOnFullDisk(t *testing.T) {
	r := open(t, tmpfs(t, sandbox.Dir(t), "nr_inodes=8"))
	if _, err := r.Identity(); !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	want := Identity{Format: identityFormat, Root: "r", Node: "n", Cluster: "c", Store: "s", Etcd: Etcd{Endpoints: []string{"e"}}}
	must(t, r.SetIdentity(want))
	for i := 0; os.Mkdir(r.Path+"/"+strconv.Itoa(i), 0o700) == nil; i++ {
		continue
	}
	must(t, r.SetIdentity(want))
	wantError(t, r.SetIdentity(Identity{Node: "other"}), "no space")
	if got, err := ReadIdentity(r.Path); !reflect.DeepEqual(got, want) {
		t.Error(got, err)
	}
}

func TestUnreadableIdentityIsNotAMissingOne(t *testing.T) {
	dir := sandbox.Dir(t)
	for content, words := range map[string]string{
		"": "damaged", "{}": "damaged", `{"format":1,"no`: "damaged", `{"node":[],"format":3}`: "newer belay",
	} {
		must(t, durable.WriteFile(filepath.Join(dir, layout.Identity), []byte(content)))
		_, err := ReadIdentity(dir)
		wantError(t, err, words)
	}
}
