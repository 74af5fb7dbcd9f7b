package catalog_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
)

func filesOf(data string, paths ...string) (files []driver.File) {
	for _, path := range paths {
		files = append(files, driver.File{Path: path, Mode: 0o400, Data: []byte(data)})
	}
	return files
}

func (n *node) secret(data string, paths ...string) driver.MountRequest {
	n.Helper()
	r := n.request(builtin.Secret)
	r.Files = filesOf(data, paths...)
	must(n, n.publish(r))
	return r
}

func (n *node) wantGenerations(target string, want int) string {
	n.Helper()
	found, _ := filepath.Glob(target + "/..2*")
	if len(found) != want {
		n.Fatalf("want %d generations, got %v", want, found)
	}
	return found[0]
}

func TestSecretIsReadOnlyAndInMemory(t *testing.T) {
	n := newNode(t)
	r := n.secret("hunter2", "key", "tls/cert")
	n.wantFile(r.TargetPath+"/tls/cert", "hunter2")
	n.wantMode(r.TargetPath+"/key", 0o400)
	n.wantMode(r.TargetPath, 0o755)
	n.wantOptions(r.TargetPath, "nosuid", "nodev")
	n.wantReadOnly(r.TargetPath)
	if m := n.mountAt(r.TargetPath); m.Type != "tmpfs" || m.Root != "/" {
		t.Fatalf("not a tmpfs of its own: %+v", m)
	}
}

func TestRepublishReplacesOnlyWhatDiffers(t *testing.T) {
	n := newNode(t)
	r := n.secret("old", "kept", "dropped/file")
	first := n.wantGenerations(r.TargetPath, 1)
	must(t, n.publish(r))
	n.wantFile(first+"/kept", "old")

	r.Group = new(int64(0))
	must(t, n.publish(r))
	n.wantMode(r.TargetPath+"/kept", 0o440)

	r.Files = filesOf("new", "kept", "added")
	must(t, n.publish(r))
	n.wantFile(r.TargetPath+"/kept", "new")
	n.wantFile(n.inTwin(r.TargetPath)+"/added", "new")
	n.wantMissing(r.TargetPath + "/dropped")
	n.wantGenerations(r.TargetPath, 1)
	n.wantReadOnly(r.TargetPath)
	n.wantMounts(r.TargetPath, 1)
}

func TestReaderNeverSeesPartOfAnUpdate(t *testing.T) {
	n := newNode(t)
	r := n.request(builtin.ConfigMap)
	const size = 1 << 18
	done := make(chan error)
	go func() {
		for i := range 10 {
			r := r
			r.Files = filesOf(strings.Repeat(strconv.Itoa(i), size), "a", "b")
			if err := n.publish(r); err != nil {
				done <- err
			}
		}
		close(done)
	}()
	look := func() error {
		if _, err := os.Stat(r.TargetPath + "/..data"); err != nil {
			return nil // not published yet
		}
		generation, _ := os.Readlink(r.TargetPath + "/..data")
		a, _ := os.ReadFile(r.TargetPath + "/a")
		b, _ := os.ReadFile(r.TargetPath + "/b")
		if now, _ := os.Readlink(r.TargetPath + "/..data"); now == generation && (len(a) != size || string(a) != string(b)) {
			return fmt.Errorf("%s has files of %d and %d bytes that differ or are short", generation, len(a), len(b))
		}
		if os.WriteFile(r.TargetPath+"/new", nil, 0o644) == nil {
			return fmt.Errorf("%s was writable", generation)
		}
		return nil
	}
	for {
		select {
		case err := <-done:
			must(t, err)
			return
		default:
			must(t, look())
		}
	}
}

func TestSubPathsOutliveAnUpdate(t *testing.T) {
	n := newNode(t)
	r := n.secret("old", "key", "dir/key")
	beside := filepath.Join(filepath.Dir(r.TargetPath), layout.SubPathPrefix)
	n.write(beside+"file", "")
	n.bind(r.TargetPath+"/key", beside+"file")
	n.bind(r.TargetPath+"/dir", n.mkdir(beside+"dir"))
	for _, data := range []string{"new", "newer"} {
		r.Files = filesOf(data, "key", "dir/key")
		must(t, n.publish(r))
	}
	n.wantGenerations(r.TargetPath, 2)
	n.wantFile(beside+"dir/key", "old")
	n.bind(beside+"file", n.host+"/canary") // as a container does when it restarts
	n.wantFile(n.host+"/canary", "old")
}

func TestBadFilePathsChangeNothing(t *testing.T) {
	n := newNode(t)
	r := n.secret("good", "key")
	for _, paths := range [][]string{{"../out"}, {"/abs"}, {""}, {"."}, {"..data"}, {"./..data"}, {"a", "a"}, {"a", "a/b"}, {"a/b", "a"}} {
		r.Files = filesOf("bad", paths...)
		wantError(t, n.publish(r), driver.Rejected, "")
	}
	n.wantFile(r.TargetPath+"/key", "good")
}
