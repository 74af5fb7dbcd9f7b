//go:build system

package space

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/bench/internal/proc"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) { harness.Main(m) }

// BenchmarkListing times whole commands against a `serve` that has 5,000 idle volumes.
// BELAY_BENCH_BASELINE names another belay, whose `get claims` is timed too.
func BenchmarkListing(b *testing.B) {
	sandbox.NeedRoot(b)
	for _, class := range []string{api.ClassDir, api.ClassDisk} {
		if baseline := os.Getenv("BELAY_BENCH_BASELINE"); baseline != "" {
			b.Run(class+"/baseline", func(b *testing.B) { measure(b, baseline, class, "get claims") })
		}
		b.Run(class+"/this", func(b *testing.B) { measure(b, harness.Binary(), class, "get claims", "df") })
	}
}

func measure(b *testing.B, binary, class string, commands ...string) {
	h := harness.New(b)
	command := func(args ...string) *exec.Cmd {
		cmd := h.Command(args...)
		cmd.Path = binary
		return cmd
	}
	server := h.Launch(command("serve", "--audit", "1h", "--log-level", "error"))
	c := client.New(h.Root)
	defer c.Close()
	sandbox.Eventually(b, func() error {
		_, err := c.Nodes().List(b.Context(), client.Query{})
		return err
	})
	provision(b, h, c, class)
	for _, line := range commands {
		b.Run(line, func(b *testing.B) {
			pids := append(proc.Children(server.PID()), server.PID())
			cpu, unmeasured := -proc.Of(b, pids...).CPU, 0
			for b.Loop() {
				cmd := command(strings.Fields(line)...)
				out, err := cmd.Output()
				h.Must(err)
				cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
				unmeasured += strings.Count(string(out), " unknown ") + strings.Count(string(out), ">")
			}
			cpu += proc.Of(b, pids...).CPU
			b.ReportMetric(float64(cpu)/float64(time.Millisecond)/float64(b.N), "cpu-ms/op")
			b.ReportMetric(float64(unmeasured)/float64(b.N), "unmeasured/op")
		})
	}
}

// provision makes thin images, so that 5,000 fit on any machine.
func provision(b *testing.B, h *harness.Host, c *client.Client, driver string) {
	const batch = 250
	volumes := 5000
	if testing.Short() {
		volumes = 500
	}
	class := driver
	if driver == api.ClassDisk {
		class = "thin"
		spec := api.ClassSpec{Driver: driver, Parameters: map[string]string{"preallocate": "false"}}
		_, err := c.Apply(b.Context(), api.Objects{Classes: []api.Class{{Meta: api.Meta{Name: class}, Spec: spec}}}, client.ApplyOptions{})
		h.Must(err)
	}
	for first := 0; first < volumes; first += batch {
		var objects api.Objects
		for i := range batch {
			meta := api.Meta{Namespace: api.DefaultNamespace, Name: "v" + strconv.Itoa(first+i)}
			objects.Claims = append(objects.Claims, api.Claim{Meta: meta, Spec: api.ClaimSpec{Class: &class, Size: 8 << 20}})
		}
		_, err := c.Apply(b.Context(), objects, client.ApplyOptions{})
		h.Must(err)
		h.Must(c.WaitReady(b.Context(), objects.Refs(), nil))
	}
}
