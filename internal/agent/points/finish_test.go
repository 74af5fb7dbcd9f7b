package points

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestOnlyTheVolumeIsReady(t *testing.T) {
	cases := []struct {
		name    string
		publish func(*fixture)
		want    node.Health
	}{
		{"no target", func(*fixture) {}, node.Unmounted},
		{"bare directory", func(f *fixture) { f.mkdir(f.target) }, node.Unmounted},
		{"link to a mount", func(f *fixture) { must(f, os.Symlink(f.tmpfs(f.staging), f.target)) }, node.Unmounted},
		{"bare staging directory", func(f *fixture) { f.bind(f.staging, f.target) }, node.Wrong},
		{"directory in bare staging", func(f *fixture) { f.bind(f.mkdir(f.staging+"/x"), f.target) }, node.Wrong},
		{"target on itself", func(f *fixture) { f.bind(f.mkdir(f.target), f.target) }, node.Wrong},
		{"deleted source", func(f *fixture) {
			source := sandbox.Dir(f)
			f.bind(source, f.target)
			must(f, os.Remove(source))
		}, node.Wrong},
		{"staged", func(f *fixture) { f.bind(f.tmpfs(f.staging), f.target) }, node.Healthy},
		{"staged below", func(f *fixture) { f.bind(f.tmpfs(f.staging+"/x"), f.target) }, node.Healthy},
		{"directory of the root", func(f *fixture) { f.bind(f.mkdir(f.root+"/volumes/x"), f.target) }, node.Healthy},
		{"lookalike name", func(f *fixture) { f.bind(f.mkdir(f.root+"/staging2"), f.target) }, node.Healthy},
		{"file", func(f *fixture) { f.bind(f.write(sandbox.Dir(f)+"/file"), f.target) }, node.Healthy},
		{"socket", func(f *fixture) {
			path := sandbox.Dir(f) + "/socket"
			must(f, unix.Mknod(path, unix.S_IFSOCK|0o600, 0))
			f.bind(path, f.target)
		}, node.Healthy},
	}
	roots := map[string]func(*testing.T) string{
		"plain": func(t *testing.T) string { return sandbox.Dir(t) },
		"bound and linked": func(t *testing.T) string {
			dir := sandbox.Dir(t)
			must(t, unix.Mount(sandbox.Dir(t), dir, "", unix.MS_BIND, ""))
			must(t, os.Symlink(dir, dir+".link"))
			return dir + ".link"
		},
	}
	for kind, root := range roots {
		for _, c := range cases {
			t.Run(kind+"/"+c.name, func(t *testing.T) {
				f := setUpIn(t, root(t))
				c.publish(f)
				f.finish(node.FinishRequest{}, c.want)
			})
		}
	}
}

func TestDirectoryIsNoBlockVolume(t *testing.T) {
	f := setUp(t)
	f.tmpfs(f.target)
	f.finish(node.FinishRequest{Expectation: node.Expectation{Block: true}}, node.Wrong)
}

func TestAccessModeIsVerified(t *testing.T) {
	f := setUp(t)
	f.write(f.tmpfs(f.target) + "/dir/file")
	readOnly := node.FinishRequest{Expectation: node.Expectation{ReadOnly: true}}
	f.probe(node.Expectation{Point: target, ReadOnly: true}, node.Wrong)
	f.finish(readOnly, node.Healthy)
	f.wantMounts(f.target, 1)
	f.finish(withSubPaths("dir"), node.TurnedReadOnly)
	f.wantCanary(target.SubPath(f.root, "dir") + "/file")
}

func TestProbeSeesDrift(t *testing.T) {
	f := setUp(t)
	f.probe(node.Expectation{Point: staging}, node.Unmounted)
	f.bind(f.tmpfs(f.staging+"/below"), f.target)
	expect := withSubPaths("a").Expectation
	expect.Filesystem = f.finish(withSubPaths("a"), node.Healthy).Filesystem
	f.probe(expect, node.Healthy)
	f.probe(node.Expectation{Point: staging, Filesystem: expect.Filesystem}, node.Healthy)

	must(t, unix.Mount("", f.staging+"/below", "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	f.probe(expect, node.TurnedReadOnly)
	f.unmount(target.SubPath(f.root, "a"))
	f.probe(expect, node.Unmounted)
	f.tmpfs(f.target)
	f.probe(expect, node.Wrong)
}

func TestConcurrentProbesFindAHealthyMountHealthy(t *testing.T) {
	f := setUp(t)
	f.tmpfs(f.target)
	var probes sync.WaitGroup
	for range 200 {
		probes.Go(func() {
			if seen, err := f.Probe(t.Context(), node.Expectation{Point: target}); err != nil || seen.Health != node.Healthy {
				t.Error(seen, err)
			}
		})
	}
	probes.Wait()
}

func TestSubPathsAreBoundOnce(t *testing.T) {
	f := setUp(t)
	f.write(f.tmpfs(f.target) + "/real/file")
	f.write(f.tmpfs(f.target+"/inner") + "/file")
	must(t, os.Symlink("real", f.target+"/link"))
	must(t, unix.Chmod(f.target, 0o2777))
	request := withSubPaths("link", "real/file", "new/deep", "inner")
	f.finish(request, node.Healthy)

	must(t, os.WriteFile(f.target+"/replacement", nil, 0o600))
	f.wantCanary(target.SubPath(f.root, "link") + "/file")
	must(t, os.Rename(f.target+"/replacement", f.target+"/real/file"))
	f.finish(request, node.Healthy)
	f.wantMounts(target.Dir(f.root), 6)
	f.wantCanary(target.SubPath(f.root, "real/file"))
	f.wantCanary(target.SubPath(f.root, "inner") + "/file")
	var stat unix.Stat_t
	must(t, unix.Stat(f.target+"/new/deep", &stat))
	if stat.Mode&0o7777 != 0o2777 {
		t.Errorf("a new directory has mode %o", stat.Mode)
	}
}

func TestSubPathOfAnEarlierMountIsReplaced(t *testing.T) {
	f := setUp(t)
	f.tmpfs(f.target)
	f.finish(withSubPaths("dir"), node.Healthy)
	f.unmount(f.target)
	f.write(f.tmpfs(f.target) + "/dir/file")
	f.finish(withSubPaths("dir"), node.Healthy)
	f.wantCanary(target.SubPath(f.root, "dir") + "/file")
	f.wantMounts(target.Dir(f.root), 2)
}

func TestSubPathOfReadOnlyVolumeIsReadOnly(t *testing.T) {
	f := setUp(t)
	f.tmpfs(f.tmpfs(f.target) + "/dir/inner")
	f.makeReadOnly(f.target)
	request := withSubPaths("dir")
	request.ReadOnly = true
	f.finish(request, node.Healthy)
	for _, name := range []string{"/file", "/inner/file"} {
		if err := os.WriteFile(target.SubPath(f.root, "dir")+name, nil, 0o600); !errors.Is(err, unix.EROFS) {
			t.Errorf("write to %s: %v", name, err)
		}
	}
	request.SubPaths = []string{"missing"}
	if _, err := f.Finish(t.Context(), request); err == nil || !strings.Contains(err.Error(), "read-only volume") {
		t.Error(err)
	}
}

func TestSubPathCannotLeaveTheVolume(t *testing.T) {
	f := setUp(t)
	outside := sandbox.Dir(t)
	must(t, os.Symlink(outside, f.tmpfs(f.target)+"/absolute"))
	must(t, os.Symlink("..", f.target+"/up"))
	for _, subPath := range []string{"absolute", "absolute/new", "up", "up/new", "../new", outside} {
		if _, err := f.Finish(t.Context(), withSubPaths(subPath)); err == nil || !strings.Contains(err.Error(), "outside the volume") {
			t.Errorf("%s: %v", subPath, err)
		}
	}
	f.wantMounts(target.Dir(f.root), 1)
	f.wantGone(outside + "/new")
	f.wantGone(target.Dir(f.root) + "/new")
}

func TestSubPathSurvivesSymlinkSwap(t *testing.T) {
	f := setUp(t)
	f.write(f.tmpfs(f.target) + "/dir/file")
	must(t, os.Symlink(sandbox.Dir(t), f.target+"/link"))
	ctx, stop := context.WithCancel(t.Context())
	var swapper sync.WaitGroup
	defer swapper.Wait()
	defer stop()
	swapper.Go(func() {
		for ctx.Err() == nil {
			_ = unix.Renameat2(unix.AT_FDCWD, f.target+"/dir", unix.AT_FDCWD, f.target+"/link", unix.RENAME_EXCHANGE)
		}
	})
	for bound, refused := 0, 0; bound < 50 || refused < 50; {
		if _, err := f.Finish(t.Context(), withSubPaths("dir")); err != nil {
			refused++
			continue
		}
		bound++
		f.wantCanary(target.SubPath(f.root, "dir") + "/file")
		f.loosen(target)
	}
}

func (f *fixture) wantMode(path string, want uint32) {
	f.Helper()
	var stat unix.Stat_t
	must(f, unix.Lstat(path, &stat))
	if stat.Mode&0o7777 != want {
		f.Fatalf("%s has mode %o, want %o", path, stat.Mode&0o7777, want)
	}
}

func TestGroupStaysInsideTheVolume(t *testing.T) {
	f := setUp(t)
	f.bind(sandbox.Dir(t), f.target)
	inside := f.write(f.target + "/dir/file")
	outside := f.write(sandbox.Dir(t) + "/file")
	must(t, os.Symlink(outside, f.target+"/link"))
	f.bind(outside, f.target+"/bound")
	beyond := f.write(f.bind(sandbox.Dir(t), f.target+"/inner") + "/file")
	request := node.FinishRequest{Group: new(int64(0))}
	f.finish(request, node.Healthy)
	f.wantMode(f.target, 0o2770)
	f.wantMode(inside, 0o660)
	f.wantMode(outside, 0o600)
	f.wantMode(beyond, 0o600)

	late := f.write(f.target + "/late")
	f.finish(request, node.Healthy)
	f.wantMode(late, 0o600)

	var before, after unix.Stat_t
	must(t, unix.Stat(inside, &before))
	request.GroupAlways = true
	f.finish(request, node.Healthy)
	f.wantMode(late, 0o660)
	must(t, unix.Stat(inside, &after))
	if before.Ctim != after.Ctim {
		t.Error("a file that was right has been changed")
	}
}

func TestWalkThatIsCutOffGoesOnAndChangesRootLast(t *testing.T) {
	f := setUp(t)
	f.bind(sandbox.Dir(t), f.target)
	files := []string{f.write(f.target + "/a"), f.write(f.target + "/b/c/d"), f.write(f.target + "/b/e"), f.write(f.target + "/f")}
	p, err := pin(f.target)
	must(t, err)
	defer p.close()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	const entries = 6
	for range entries {
		if err := f.own(ended, target, p.fd, p.mount.ID, ownership{}, false); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		f.wantMode(f.target, 0o700)
	}
	must(t, f.own(ended, target, p.fd, p.mount.ID, ownership{}, false))
	f.wantMode(f.target, 0o2770)
	for _, file := range files {
		f.wantMode(file, 0o660)
	}
}

func TestLabelsCompareAsTheKernelDoes(t *testing.T) {
	const base = "system_u:object_r:container_file_t:s0"
	for pair, want := range map[[2]string]bool{
		{"", ""}: true, {":c2,c1", ":c1,c2"}: true, {":c1,c3,c2", ":c1.c3"}: true,
		{":c1,c3", ":c1.c3"}: false, {"", ":c1"}: false, {":x", ":y"}: false,
	} {
		if sameLabel(base+pair[0], base+pair[1]) != want {
			t.Errorf("%q: want %v", pair, want)
		}
	}
}

func BenchmarkFinish(b *testing.B) {
	f := setUp(b)
	f.tmpfs(f.target)
	for b.Loop() {
		f.prepare(target)
		f.finish(node.FinishRequest{}, node.Healthy)
	}
}

func TestScreenPassesOnlyWhatItSawHealthy(t *testing.T) {
	f := setUp(t)
	f.tmpfs(f.target)
	right, wrong, missing := node.Expectation{Point: target}, node.Expectation{Point: target, ReadOnly: true}, node.Expectation{Point: staging}
	// A busy machine can make any mount seem slow.
	sandbox.Eventually(t, func() error {
		if got, err := f.ProbeAll(t.Context(), []node.Expectation{wrong, missing, right}); !slices.Equal(got, []bool{false, false, true}) {
			return fmt.Errorf("the probeAll gives %v, %w", got, err)
		}
		return nil
	})
}
