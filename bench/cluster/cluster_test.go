//go:build system

package cluster

import (
	"slices"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestMain(m *testing.M) { harness.Main(m) }

const samples = 30

// node is a root with a driver, and a client of it.
type node struct {
	*harness.Host
	b      *testing.B
	name   string
	etcd   *etcdtest.Cluster
	driver *testdriver.Driver
	api    *client.Client
	server *harness.Process
}

func newNode(b *testing.B, name string, etcd *etcdtest.Cluster, backend string) *node {
	n := &node{Host: harness.New(b), b: b, name: name, etcd: etcd}
	n.driver = n.Driver(testdriver.Config{Backend: backend, NodeID: name, AnyNode: true})
	n.api = client.New(n.Root)
	b.Cleanup(n.api.Close)
	return n
}

func (n *node) serve() { n.server = n.Serve("--node", n.name, "--etcd", n.etcd.Endpoints[0]) }

// pair returns two nodes, of which the first is the controller.
func pair(b *testing.B) (first, second *node) {
	etcd, backend := etcdtest.Start(b, etcdtest.Options{}), sandbox.Dir(b)
	first, second = newNode(b, "a", etcd, backend), newNode(b, "b", etcd, backend)
	first.serve()
	first.place("warm-a", first)
	second.serve()
	second.place("warm-b", second)
	return first, second
}

func meta(name string) api.Meta { return api.Meta{Namespace: api.DefaultNamespace, Name: name} }

func workload(name, node string) api.Workload {
	return api.Workload{Meta: meta(name), Spec: api.WorkloadSpec{Node: node, Volumes: []api.WorkloadVolume{{Name: "data", Claim: name}}}}
}

// place makes a workload ready on a node, with a CSI volume of its own, and
// returns how long that took.
func (n *node) place(name string, on *node) time.Duration {
	class := api.Class{Meta: api.Meta{Name: "csi"}, Spec: api.ClassSpec{Driver: testdriver.DefaultName, Reclaim: api.Delete}}
	claim := api.Claim{Meta: meta(name), Spec: api.ClaimSpec{Class: &class.Name}}
	objects := api.Objects{Classes: []api.Class{class}, Claims: []api.Claim{claim}, Workloads: []api.Workload{workload(name, on.name)}}
	began := time.Now()
	_, err := n.api.Apply(n.b.Context(), objects, client.ApplyOptions{})
	n.Must(err)
	n.Must(n.api.WaitReady(n.b.Context(), objects.Refs(), nil))
	return time.Since(began)
}

func medianMillis(times []time.Duration) float64 {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds() * 1000
}

// BenchmarkMove times a move from the apply until the volume is ready on the other node.
func BenchmarkMove(b *testing.B) {
	from, to := pair(b)
	from.place("db", from)
	var times []time.Duration
	for b.Loop() {
		for range samples {
			times = append(times, to.place("db", to))
			to.Path("db", "data")
			from, to = to, from
		}
	}
	b.ReportMetric(medianMillis(times), "median-ms")
	b.ReportMetric(slices.Max(times).Seconds()*1000, "worst-ms")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkFailover times, with the default lease, from the controller's death
// until a volume that was asked for after it is ready.
func BenchmarkFailover(b *testing.B) {
	leader, other := pair(b)
	var times []time.Duration
	for b.Loop() {
		for _, name := range []string{"one", "two", "three"} {
			leader.server.Await("this node is now the controller")
			leader.server.Kill()
			times = append(times, other.place(name, other))
			leader.serve()
			leader, other = other, leader
		}
	}
	b.ReportMetric(slices.Max(times).Seconds(), "worst-s")
	b.ReportMetric(0, "ns/op")
}
