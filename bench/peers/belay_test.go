//go:build system

package peers

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/bench/internal/proc"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// belay is `belay serve` with no flags, and the Go client.
type belay struct {
	*rig
	server *harness.Process
	api    *client.Client
}

// newBelay returns once the driver is connected and the helper has started.
func newBelay(r *rig) *belay {
	s := &belay{rig: r, server: r.Serve(), api: client.New(r.Root)}
	r.b.Cleanup(func() {
		s.api.Close()
		s.server.Stop()
	})
	r.cycle("", s, s.bound("first", 1, 1))
	return s
}

func meta(name string) api.Meta { return api.Meta{Namespace: api.DefaultNamespace, Name: name} }

// bound is provision, and binds each volume to a claim.
func (s *belay) bound(prefix string, workloads, volumesEach int) request {
	all := s.provision(prefix, workloads, volumesEach)
	for batch := range slices.Chunk(all, 250) {
		var objects api.Objects
		for _, w := range batch {
			for _, name := range w.volumes {
				objects.Claims = append(objects.Claims, api.Claim{Meta: meta(name), Spec: api.ClaimSpec{Class: new(""), Volume: name}})
				objects.Volumes = append(objects.Volumes, api.Volume{Meta: api.Meta{Name: name}, Spec: api.VolumeSpec{
					AccessModes: []api.AccessMode{api.ReadWriteOnce}, CSI: &api.CSI{Driver: testdriver.DefaultName, Handle: name},
				}})
			}
		}
		_, err := s.api.Apply(s.b.Context(), objects, client.ApplyOptions{})
		s.Must(err)
		s.Must(s.api.WaitReady(s.b.Context(), objects.Refs(), nil))
	}
	return all
}

func (w workload) ref() api.Ref { return meta(w.name).Ref(api.KindWorkload) }

func refs(requests ...request) (all []api.Ref) {
	for _, w := range slices.Concat(requests...) {
		all = append(all, w.ref())
	}
	return all
}

func (s *belay) up(requests ...request) error {
	err := atOnce(requests, func(workloads request) error {
		var objects api.Objects
		for _, w := range workloads {
			var spec api.WorkloadSpec
			for _, name := range w.volumes {
				spec.Volumes = append(spec.Volumes, api.WorkloadVolume{Name: name, Claim: name})
			}
			objects.Workloads = append(objects.Workloads, api.Workload{Meta: meta(w.name), Spec: spec})
		}
		_, err := s.api.Apply(s.b.Context(), objects, client.ApplyOptions{})
		return err
	})
	if err != nil {
		return err
	}
	return s.api.WaitReady(s.b.Context(), refs(requests...), nil)
}

func (s *belay) down(requests ...request) error {
	err := atOnce(requests, func(workloads request) error {
		_, err := s.api.Delete(s.b.Context(), refs(workloads)...)
		return err
	})
	if err != nil {
		return err
	}
	return s.api.WaitGone(s.b.Context(), refs(requests...), nil)
}

// fill brings up workloads that are there to stay.
func (s *belay) fill(workloads request) {
	for batch := range slices.Chunk(workloads, 250) {
		s.Must(s.up(batch))
	}
}

// processes are serve and its helper.
func (s *belay) processes() []int { return append(proc.Children(s.server.PID()), s.server.PID()) }

func (s *belay) cpu() time.Duration { return proc.Of(s.b, s.processes()...).CPU }

// settle waits until belay has finished with what went before.
func (s *belay) settle() {
	sandbox.Eventually(s.b, func() error {
		before := s.cpu()
		if time.Sleep(rest); s.cpu()-before > rest/20 {
			return errors.New("belay is still busy")
		}
		return nil
	})
}

// aside stops belay while another peer has its turn. It follows every mount in
// its namespace, and would slow that peer down.
func (s *belay) aside(turn func()) {
	s.settle()
	s.server.Signal(syscall.SIGSTOP)
	defer s.settle()
	defer s.server.Signal(syscall.SIGCONT)
	turn()
}
