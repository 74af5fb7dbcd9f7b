//go:build system

package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/bench/internal/proc"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/etcd"
	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

const perNode = 50

// simulate stores a node whose workloads each hold an attached volume.
func (n *node) simulate(shared store.Store, name string) {
	now, put := time.Now().UTC(), map[string][]byte{}
	info := model.DriverInfo{Name: testdriver.DefaultName, NodeID: name, NeedsController: true, Stages: true}
	put[model.NodeKey(name)] = model.Encode(model.Node{
		Meta: api.Meta{Name: name, Created: now}, Root: name, Boot: "boot", Drivers: map[string]model.DriverInfo{info.Name: info},
	})
	put[model.MemberKey(name)] = model.Encode(model.Member{Format: model.Format, Root: name})
	for i := range perNode {
		w, modes := workload(fmt.Sprint(name, "-workload-", i), name), []api.AccessMode{api.ReadWriteOnce}
		w.UID, w.Created = fmt.Sprintf("%036s", w.Name), now
		ref, claim := w.Ref(api.KindWorkload), w.Ref(api.KindClaim)
		n.driver.AddVolume(w.Name)
		source := model.Source{Name: w.Name, DriverVolume: model.DriverVolume{Driver: info.Name, Handle: w.Name, Access: modes[0]}}
		put[model.Key(ref)] = model.Encode(w)
		put[model.Key(claim)] = model.Encode(model.Claim{Meta: w.Meta, Spec: api.ClaimSpec{AccessModes: modes}, Node: name, Volume: w.Name})
		put[model.Key(api.Ref{Kind: api.KindVolume, Name: w.Name})] = model.Encode(model.Volume{
			Meta: api.Meta{Name: w.Name, UID: w.UID, Created: now}, Claim: claim,
			Spec: api.VolumeSpec{AccessModes: modes, Reclaim: api.Retain, CSI: &api.CSI{Driver: info.Name, Handle: w.Name}},
		})
		put[model.AssignmentKey(name, ref)] = model.Encode(model.Assignment{
			Node: name, Workload: ref, UID: w.UID, Uses: []model.Use{{Name: "data", Source: source}},
		})
		put[model.AttachmentKey(name, source.ID())] = model.Encode(model.Attachment{
			Node: name, Source: source, NodeID: name, Phase: model.Attached, Boot: "boot", Held: true,
		})
	}
	_, err := shared.Commit(n.b.Context(), store.Txn{Put: put})
	n.Must(err)
}

// awaitConfirmed returns once the controller has asked the driver about each
// simulated attachment, which shows in the store as the driver's context.
func (n *node) awaitConfirmed(shared store.Store, attachments int) {
	ctx, done := context.WithCancel(n.b.Context())
	defer done()
	confirmed := map[string]bool{}
	err := shared.Watch(ctx, store.Watch{Prefix: model.NodesPrefix + "sim"}, func(batch store.Batch) {
		for _, entry := range batch.Entries {
			if bytes.Contains(entry.Value, []byte(`"context"`)) {
				confirmed[entry.Key] = true
			}
		}
		if len(confirmed) == attachments {
			done()
		}
	})
	if !errors.Is(err, context.Canceled) {
		n.Must(err)
	}
}

// BenchmarkScale starts a controller beside many simulated nodes. It is ready
// once it has provisioned, attached and mounted a new volume. One change is the
// same again, once it has confirmed all that was there.
func BenchmarkScale(b *testing.B) {
	for _, attachments := range []int{500, 50000} {
		b.Run(fmt.Sprint(attachments), func(b *testing.B) {
			if testing.Short() && attachments > 500 {
				b.Skip("too large for -short")
			}
			for b.Loop() {
				measureScale(b, attachments)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func measureScale(b *testing.B, attachments int) {
	servers := etcdtest.Start(b, etcdtest.Options{Flags: []string{"--max-txn-ops=1000"}})
	n := newNode(b, "a", servers, sandbox.Dir(b))
	connection, err := etcd.Open(etcd.Config{Endpoints: servers.Endpoints})
	n.Must(err)
	defer connection.Close()
	shared := connection.Store()
	n.Must(cluster.Found(b.Context(), shared, "bench", "store"))
	for i := range attachments / perNode {
		n.simulate(shared, fmt.Sprint("sim", i))
	}

	began := time.Now()
	n.serve()
	n.place("first", n)
	b.ReportMetric(time.Since(began).Seconds(), "ready-s")
	b.ReportMetric(proc.Of(b, n.server.PID()).CPU.Seconds(), "ready-cpu-s")
	b.ReportMetric(proc.Of(b, n.server.PID()).PeakRSS, "ready-MiB")
	n.awaitConfirmed(shared, attachments)
	b.ReportMetric(time.Since(began).Seconds(), "confirmed-s")

	var times []time.Duration
	for i := range samples {
		times = append(times, n.place(fmt.Sprint("change", i), n))
	}
	b.ReportMetric(medianMillis(times), "change-ms")
	b.ReportMetric(proc.Of(b, n.server.PID()).PeakRSS, "peak-MiB")
	b.ReportMetric(float64(strings.Count(n.server.Result().Stderr, "this node is now the controller")), "terms")
	n.server.Kill()
}
