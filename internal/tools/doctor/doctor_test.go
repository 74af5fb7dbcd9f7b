package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/mounts"
)

const rootMount = "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"

// namespace reads lines of /proc/PID/mountinfo, which may be indented.
func namespace(t *testing.T, pid int, text string) mounts.Namespace {
	t.Helper()
	table, err := mounts.Parse([]byte(strings.ReplaceAll(text, "\t", "") + "\n"))
	if err != nil {
		t.Fatal(err)
	}
	return mounts.Namespace{ID: uint64(pid), Mounts: table, Processes: []mounts.Process{{PID: pid, Command: "db"}}}
}

// examOf is an exam of a host's table and, unless it is empty, that of a process
// which the user asked about.
func examOf(t *testing.T, host, process string) *exam {
	t.Helper()
	scan := &mounts.Scan{Namespaces: []mounts.Namespace{namespace(t, 1, rootMount+host)}}
	scan.Namespaces[0].Self = true
	if process != "" {
		scan.Namespaces = append(scan.Namespaces, namespace(t, 1<<30, process))
	}
	e := &exam{scan: scan, own: indexMounts(&scan.Namespaces[0])}
	e.host = e.own
	if process != "" {
		e.watchers = []watcher{{indexMounts(&scan.Namespaces[1]), "db", true}}
	}
	return e
}

func TestChecksOfTheMountTables(t *testing.T) {
	const (
		disk      = "2 1 8:2 / /mnt/ssd rw shared:2 - ext4 /dev/sdb rw"
		container = "10 0 0:40 / / rw - overlay overlay rw\n"
	)
	for name, c := range map[string]struct {
		check         func(context.Context, *exam)
		host, process string
		paths, want   []string
	}{
		"a private bind misses a disk": {
			check: checkVisibility, host: disk, process: container + "11 10 8:1 /mnt /data rw - ext4 /dev/sda1 rw",
			want: []string{"mount-not-visible /mnt/ssd", "propagation-private /data"},
		},
		"a slave bind has the disk": {
			check: checkVisibility, host: disk, process: container + `11 10 8:1 /mnt /data rw master:1 - ext4 /dev/sda1 rw
				12 11 8:2 / /data/ssd rw master:2 - ext4 /dev/sdb rw`,
		},
		"a process was never given the disk": {
			check: checkVisibility, host: disk, process: container + "11 10 8:1 /srv /data rw - ext4 /dev/sda1 rw",
		},
		"a namespace keeps a disk that the host has unmounted": {
			check: checkHeld, host: "2 1 0:5 / /proc rw - proc proc rw", process: `10 0 8:1 / / rw - ext4 /dev/sda1 rw
				11 10 8:2 / /mnt/ssd rw - ext4 /dev/sdb rw`,
			want: []string{"held-in-namespace /mnt/ssd"},
		},
		"a service has a tmpfs of its own": {
			check: checkHeld, host: disk, process: `10 0 8:1 / / rw - ext4 /dev/sda1 rw
				11 10 0:50 / /tmp rw - tmpfs tmpfs rw`,
		},
		"two disks are stacked": {
			check: checkStacks, host: disk + "\n3 2 8:3 / /mnt/ssd rw - ext4 /dev/sdc rw", want: []string{"mount-stacked /mnt/ssd"},
		},
		"a stack is outside the paths": {
			check: checkStacks, host: disk + "\n3 2 8:3 / /mnt/ssd rw - ext4 /dev/sdc rw", paths: []string{"/srv"},
		},
		"a disk is on its automount": {
			check: checkStacks, host: `2 1 0:30 / /mnt/ssd rw - autofs systemd-1 rw
				3 2 8:2 / /mnt/ssd rw - ext4 /dev/sdb rw`,
		},
		"a read-only bind brought a writable disk along": {
			check: checkReadOnly, host: disk + `
				3 1 8:1 /mnt /view ro - ext4 /dev/sda1 rw
				4 3 8:2 / /view/ssd rw - ext4 /dev/sdb rw`,
			want: []string{"writable-submount /view/ssd"},
		},
		"a writable disk was put in a read-only bind": {
			check: checkReadOnly, host: `3 1 8:1 /mnt /view ro - ext4 /dev/sda1 rw
				4 3 8:2 / /view/ssd rw - ext4 /dev/sdb rw`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := examOf(t, c.host, c.process)
			e.Paths = c.paths
			c.check(t.Context(), e)
			var got []string
			for _, f := range e.sorted().Findings {
				got = append(got, f.Code+" "+f.Path)
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("got %+v, want %q", e.sorted().Findings, c.want)
			}
		})
	}
}

func TestLookupEndsOnTheMountThatIsVisible(t *testing.T) {
	v := examOf(t, `2 1 8:2 / /a/hidden rw - ext4 /dev/sdb rw
		3 1 8:3 / /a rw - ext4 /dev/sdc rw
		4 3 8:4 / /a rw - ext4 /dev/sdd rw
		5 4 8:5 / /a/b rw - ext4 /dev/sde rw`, "").own
	for path, want := range map[string]int{"/": 1, "/ab": 1, "/a": 4, "/a/hidden": 4, "/a/b/c": 5} {
		if got := v.holding(path).ID; got != want {
			t.Errorf("%s is on mount %d, want %d", path, got, want)
		}
	}
	if point, floor := v.point(v.byID[4]); point.Path != "/a" || floor.ID != 1 {
		t.Errorf("the stack covers %+v on %+v", point, floor)
	}
}

func TestOwnerIsReadFromThePath(t *testing.T) {
	const hash = "0123456789abcdef01234567"
	for path, want := range map[string]string{
		"/var/lib/belay/staging/" + hash + "/mount":                        "belay",
		"/srv/staging/site":                                                "",
		"/var/lib/kubelet/pods/uid/volumes/kubernetes.io~csi/pv/mount":     "kubelet uid, volume pv",
		"/var/lib/kubelet/plugins/kubernetes.io/csi/nfs/1f/globalmount":    "kubelet staging for nfs",
		"/var/lib/docker/volumes/db/_data":                                 "docker, volume db",
		"/var/lib/docker/overlay2/" + strings.Repeat("ab", 32) + "/merged": "docker layer abababababab",
	} {
		if got := pathOwner(path).String(); got != want {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}

func TestCallThatHangsIsNotMadeAgainUntilItReturns(t *testing.T) {
	var calls atomic.Int32
	release := make(chan struct{})
	hang := func() (int32, error) {
		count := calls.Add(1)
		<-release
		return count, nil
	}
	for range 3 {
		if _, err := bounded(t.Name(), time.Millisecond, hang); !errors.Is(err, errNoAnswer) {
			t.Fatalf("got %v", err)
		}
	}
	close(release)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if count, err := bounded(t.Name(), time.Minute, hang); err == nil {
			if count != 2 {
				t.Errorf("the call was made %d times, want twice", count)
			}
			return
		}
	}
	t.Error("the call was never made again")
}

func TestCheckThatDoesNotEndIsAFinding(t *testing.T) {
	e := &exam{}
	e.run(t.Context(), check{fmt.Sprint("a test at ", time.Now()), time.Millisecond, func(ctx context.Context, _ *exam) { <-ctx.Done() }})
	if found := e.sorted().Findings; len(found) != 1 || found[0].Code != "check-incomplete" {
		t.Errorf("got %+v", found)
	}
}

func TestMetricsShowARecoveryAsZero(t *testing.T) {
	var m Metrics
	hung := finding.Finding{Code: "mount-hung", Severity: finding.Error}
	m.Record(Report{Findings: []finding.Finding{hung, hung}}, time.Now())
	m.Record(Report{Findings: []finding.Finding{{Code: "orphaned-pod", Repaired: true}}}, time.Now())
	if !maps.Equal(m.findings, map[series]int{{hung.Code, hung.Severity}: 0}) || m.repairs["orphaned-pod"] != 1 {
		t.Errorf("the findings are %v and the repairs %v", m.findings, m.repairs)
	}
}
