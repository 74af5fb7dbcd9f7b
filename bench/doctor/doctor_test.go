package doctor

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// BenchmarkRunawayTable times the doctor on one bind that has doubled 14 times.
func BenchmarkRunawayTable(b *testing.B) {
	h := harness.New(b)
	h.Must(unix.Mount("tmpfs", h.Dir, "tmpfs", 0, ""))
	defer func() { h.Must(unix.Unmount(h.Dir, unix.MNT_DETACH)) }()
	h.Must(unix.Mount("", h.Dir, "", unix.MS_SHARED, ""))
	dir := h.Dir + "/data"
	h.Must(os.Mkdir(dir, 0o755))
	for range 14 {
		h.Must(unix.Mount(dir, dir, "", unix.MS_BIND, ""))
	}
	for b.Loop() {
		h.Run("doctor").Want(1, "mount-table-growth")
	}
	h.Must(unix.Mount("", h.Dir, "", unix.MS_PRIVATE|unix.MS_REC, ""))
}

// Benchmark10000Mounts times whole commands. A second namespace has a copy of
// every mount, as each hardened service has.
func Benchmark10000Mounts(b *testing.B) {
	h := harness.New(b)
	h.Must(unix.Mount("tmpfs", h.Dir, "tmpfs", 0, ""))
	for i := range 10000 {
		dir := fmt.Sprintf("%s/pods/%d/volumes/kubernetes.io~projected/kube-api-access", h.Dir, i)
		h.Must(os.MkdirAll(dir, 0o755))
		h.Must(unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	}
	service := exec.Command("sleep", "3600")
	service.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	pid := strconv.Itoa(h.Launch(service).PID())
	for _, c := range []struct {
		name string
		args []string
	}{
		{"Doctor", []string{"doctor"}},
		{"DoctorOfProcess", []string{"doctor", "--pid", pid}},
		{"Mounts", []string{"mounts"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				// Status 1 is also that of a machine with a fault of its own.
				if out, err := h.Command(c.args...).Output(); err != nil && len(out) == 0 {
					b.Fatal(err)
				}
			}
		})
	}
}
