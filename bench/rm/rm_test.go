//go:build system

package rm

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/rmtree"
	"github.com/belay-storage/belay/test/sandbox"
	tt "github.com/belay-storage/belay/test/treetest"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// peer is a way to delete. In a list of them the first is ours.
type peer struct {
	name   string
	remove func(path string) error
}

var (
	rm = peer{"rm", func(path string) error { return exec.Command("rm", "-rf", path).Run() }}
	// It runs inside the benchmark, so it alone pays for no process.
	removeAll = peer{"RemoveAll", os.RemoveAll} //nolint:forbidigo // it is the peer, and its tree holds no mount
	find      = peer{"find", func(path string) error { return exec.Command("find", path, "-delete").Run() }}
)

func run(b *testing.B, name string, args ...string) {
	b.Helper()
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		b.Fatalf("%s: %v: %s", name, err, out)
	}
}

// belay builds the command. Its peer raises peakKiB to the memory that it used.
func belay(b *testing.B) func(peakKiB *int64) peer {
	sandbox.NeedRoot(b)
	program := sandbox.Dir(b) + "/belay"
	run(b, "env", "CGO_ENABLED=0", "go", "build", "-o", program, "github.com/belay-storage/belay/cmd/belay")
	return func(peakKiB *int64) peer {
		return peer{"belay", func(path string) error {
			cmd := exec.Command(program, "rm", path)
			if err := cmd.Run(); err != nil {
				return err
			}
			*peakKiB = max(*peakKiB, int64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)) //nolint:unconvert // not on 32 bits
			return nil
		}}
	}
}

func eachFilesystem(b *testing.B, bench func(b *testing.B, dir string)) {
	sandbox.NeedRoot(b)
	for _, kind := range []string{"ext4", "xfs", "tmpfs"} {
		b.Run(kind, func(b *testing.B) {
			dir, image := sandbox.Dir(b), sandbox.Dir(b)+"/image"
			if kind == "tmpfs" {
				tt.Must(b, unix.Mount("tmpfs", dir, "tmpfs", 0, "nr_inodes=2m"))
			} else {
				sandbox.NeedPrograms(b, "mkfs."+kind, "mount")
				run(b, "truncate", "-s", "20G", image)
				run(b, "mkfs."+kind, "-q", image)
				run(b, "mount", "-o", map[string]string{"ext4": "loop,noinit_itable", "xfs": "loop"}[kind], image, dir)
				tt.Must(b, os.Remove(image))
			}
			defer func() { tt.Must(b, unix.Unmount(dir, 0)) }()
			bench(b, dir)
		})
	}
}

// fill makes root with that many directories, two levels deep, of empty files.
func fill(b *testing.B, root string, dirs, files int) {
	var makers sync.WaitGroup
	for maker := range 2 {
		makers.Go(func() {
			for i := maker; i < dirs; i += 2 {
				dir := fmt.Sprintf("%s/%d/%d", root, i/50, i%50)
				if dirs == 1 {
					dir = root
				}
				if err := fillDir(dir, files); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	makers.Wait()
}

func fillDir(path string, files int) error {
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	dir, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	for i := 0; i < files && err == nil; i++ {
		err = unix.Mknodat(dir, fmt.Sprint("file-", i), unix.S_IFREG|0o644, 0)
	}
	return err
}

// compare reports our time as ns/op, and its ratio to each peer's. Each round
// gives each peer several tries, with prepare before each.
func compare(b *testing.B, path string, tries int, prepare func(), peers ...peer) {
	times := make([][]float64, len(peers))
	for turn := 0; b.Loop(); {
		for range tries {
			for i := range peers {
				i = (i + turn) % len(peers)
				prepare()
				start := time.Now()
				tt.Must(b, peers[i].remove(path))
				times[i] = append(times[i], float64(time.Since(start)))
				if unix.Access(path, unix.F_OK) == nil {
					b.Fatalf("%s left %s", peers[i].name, path)
				}
			}
			turn++
		}
	}
	median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[len(times[i])/2] }
	b.ReportMetric(median(0), "ns/op")
	for i, other := range peers[1:] {
		b.ReportMetric(median(0)/median(i+1), "x-"+other.name)
	}
}

func benchmarkCommand(b *testing.B, dirs, files int, others ...peer) {
	if testing.Short() {
		dirs, files = (dirs+9)/10, files/10
	}
	ours := belay(b)
	eachFilesystem(b, func(b *testing.B, dir string) {
		var peakKiB int64
		compare(b, dir+"/tree", 1, func() {
			fill(b, dir+"/tree", dirs, files)
			run(b, "sync", "-f", dir)
		}, append([]peer{ours(&peakKiB)}, others...)...)
		b.ReportMetric(float64(peakKiB)/1024, "peak-MiB")
	})
}

// BenchmarkTree is 100,000 files in 2,000 directories.
func BenchmarkTree(b *testing.B) { benchmarkCommand(b, 2000, 50, rm, find, removeAll) }

// BenchmarkFlat is 1,000,000 files in one directory.
func BenchmarkFlat(b *testing.B) { benchmarkCommand(b, 1, 1_000_000, rm) }

func benchmarkSmall(b *testing.B, scan rmtree.Scan) {
	eachFilesystem(b, func(b *testing.B, dir string) {
		compare(b, dir+"/tree", 200, func() { tt.Must(b, fillDir(dir+"/tree", 10)) },
			peer{"rmtree", func(path string) error {
				_, err := rmtree.RemoveContext(b.Context(), path, rmtree.Options{Scan: scan})
				return err
			}}, removeAll)
	})
}

// BenchmarkSmall is ten files, without the scan of namespaces.
func BenchmarkSmall(b *testing.B) { benchmarkSmall(b, rmtree.ScanNone) }

// BenchmarkSmallScanned is ten files with the scan, beside 100 idle processes
// in 10 mount namespaces.
func BenchmarkSmallScanned(b *testing.B) {
	sandbox.NeedRoot(b)
	sandbox.NeedPrograms(b, "sh", "sleep")
	for range 10 {
		// They end with the sandbox's PID namespace.
		cmd := exec.Command("sh", "-c", "for i in 0 1 2 3 4 5 6 7 8 9; do sleep 3600 & done")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
		tt.Must(b, cmd.Run())
	}
	benchmarkSmall(b, rmtree.ScanBestEffort)
}
