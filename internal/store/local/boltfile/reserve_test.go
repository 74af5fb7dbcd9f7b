package boltfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/sandbox"
)

func TestTeardownCommitsOnAFullTmpfs(t *testing.T) {
	dir := sandbox.Dir(t)
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=12m"))
	checkFullDisk(t, dir)
}

// fill takes every free block, as a runaway log would.
func fill(t *testing.T, dir string) {
	t.Helper()
	filler, err := os.OpenFile(filepath.Join(dir, "filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	defer filler.Close()
	for block := make([]byte, 1024); err == nil; {
		_, err = filler.Write(block)
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatal(err)
	}
}

func checkFullDisk(t *testing.T, dir string) {
	path := filepath.Join(dir, "file.db")
	f, _ := open(t, path, Options{})
	// The second round shows that the reserve comes back once there is room.
	for range 2 {
		all := numbered(1000, 600)
		must(t, f.Write(all))
		fill(t, dir)
		var err error
		for n := 0; err == nil; n++ {
			key := fmt.Sprint("new", n)
			if err = f.Write(records{key: make([]byte, 3000)}); err == nil {
				all[key] = make([]byte, 3000)
			}
		}
		growing := f.Write(records{"key0000": make([]byte, 100_000)})
		if !errors.Is(err, ErrFull) || !errors.Is(err, ErrUnchanged) || !errors.Is(growing, ErrFull) {
			t.Fatalf("a new record: %v; a much larger one: %v", err, growing)
		}

		must(t, f.Close())
		fill(t, dir)
		var loaded Loaded
		if f, loaded = open(t, path, Options{}); !same(loaded.Records, all) {
			t.Fatalf("%d records of %d after a restart; %s", len(loaded.Records), len(all), loaded.Damage)
		}
		for key := range all {
			all[key] = append(all[key], make([]byte, 100)...)
		}
		must(t, f.Write(all))
		for key := range all {
			if all[key] = nil; key[len(key)-2:] == "00" {
				must(t, f.Write(records{key: nil}))
				fill(t, dir)
			}
		}
		must(t, f.Write(all))
		if n, err := Count(path); n != 0 || err != nil {
			t.Fatalf("%d records are left, %v", n, err)
		}
		must(t, os.Remove(filepath.Join(dir, "filler")))
	}
}
