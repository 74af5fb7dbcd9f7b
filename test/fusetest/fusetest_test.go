//go:build system

package fusetest_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func mount(t *testing.T) (fs *fusetest.FS, dir string) {
	sandbox.NeedRoot(t)
	dir = sandbox.Dir(t)
	return fusetest.Mount(t, dir), dir
}

func stat(path string) <-chan error {
	result := make(chan error, 1)
	go func() { result <- unix.Stat(path, new(unix.Stat_t)) }()
	return result
}

func TestServesAFileAndADirectory(t *testing.T) {
	_, dir := mount(t)
	if data, err := os.ReadFile(filepath.Join(dir, fusetest.File)); string(data) != fusetest.Contents {
		t.Errorf("read %q, %v", data, err)
	}
	if entries, err := os.ReadDir(dir); len(entries) != 2 || entries[1].Name() != fusetest.Subdir || !entries[1].IsDir() {
		t.Errorf("listed %v, %v", entries, err)
	}
}

func TestFailsRecoversAndDies(t *testing.T) {
	fs, dir := mount(t)
	for _, step := range []struct {
		do   func()
		want error
	}{
		{func() { fs.Fail(unix.ESTALE) }, unix.ESTALE},
		{func() { fs.Fail(unix.EIO) }, unix.EIO},
		{fs.Resume, nil},
		{fs.Kill, unix.ENOTCONN},
	} {
		step.do()
		if err := <-stat(dir); !errors.Is(err, step.want) {
			t.Errorf("stat: %v, want %v", err, step.want)
		}
	}
}

func TestStoppedRequestsWaitForResume(t *testing.T) {
	fs, dir := mount(t)
	fs.Stop()
	before := fs.Requests()
	result := stat(dir)
	for range 100 {
		if fs.Requests() != before || len(result) > 0 {
			t.Fatal("a request was read")
		}
	}
	fs.Resume()
	if err := <-result; err != nil {
		t.Error(err)
	}
}

func TestSwallowedRequestsWaitForKill(t *testing.T) {
	fs, dir := mount(t)
	fs.Swallow()
	before := fs.Requests()
	result := stat(dir)
	sandbox.Eventually(t, func() error {
		if fs.Requests() == before {
			return errors.New("no request was read")
		}
		return nil
	})
	fs.Kill()
	if err := <-result; !errors.Is(err, unix.ECONNABORTED) {
		t.Errorf("stat: %v", err)
	}
}
