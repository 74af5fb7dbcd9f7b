//go:build system

package cluster

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// storm is three nodes, each with a workload that writes.
type storm struct {
	*site
	random  *rand.Rand
	homes   map[string]*machine
	writers map[string][]*harness.Process
}

var stormWorkloads = []string{"red", "green", "blue"}

func TestNoRecordIsLostAndNoVolumeHasTwoWriters(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	s := &storm{
		site: newSite(t, etcdtest.Options{Members: 3}), random: rand.New(rand.NewPCG(seed, 0)),
		homes: map[string]*machine{}, writers: map[string][]*harness.Process{},
	}
	for i, name := range []string{"a", "b", "c"} {
		m, workload := s.node(name, testdriver.Config{}, "--audit=1s"), stormWorkloads[i]
		manifest := s.volume(workload, once)
		m.host.Write(filepath.Join(s.storage.VolumeDir(workload), logName), "")
		s.homes[workload] = m
		s.insist(m, manifest+"---\n"+pod(workload, name), "apply", "-f", "-", "--wait=false")
		s.startWriters(m)
	}
	s.awaitWriting()

	faults := []func(victim, other *machine){s.crash, s.freeze, s.partition, s.powerCut, s.partitionAndFence}
	for _, i := range s.random.Perm(2 * len(faults)) {
		// Each fault strikes the controller once, and once another node.
		at := slices.Index(s.machines, s.controller(s.machines[0])) + i%2*(1+s.random.IntN(2))
		victim, other := s.machines[at%3], s.machines[(at+1+s.random.IntN(2))%3]
		t.Logf("fault %d on node %s", i/2, victim.name)
		s.move(other, stormWorkloads[s.random.IntN(3)], victim)
		s.awaitWriting()
		faults[i/2](victim, other)
		s.awaitWriting()
	}
	for _, fault := range []func(){s.crashEtcd, s.freezeEtcd, s.loseEtcdMember} {
		fault()
		s.awaitWriting()
	}

	for _, workload := range stormWorkloads {
		s.insist(s.machines[0], pod(workload, ""), "delete", "-f", "-")
	}
	s.awaitNothingLeft(s.machines...)
	for _, workload := range stormWorkloads {
		s.checkRecords(workload)
	}
}

func (s *storm) crash(victim, other *machine) {
	s.rotate(other)
	victim.server.Kill()
	victim.serve()
}

func (s *storm) freeze(victim, other *machine) {
	victim.server.Signal(syscall.SIGSTOP)
	s.rotate(other)
	s.awaitDeposed(victim, other)
	victim.server.Signal(syscall.SIGCONT)
}

func (s *storm) partition(victim, other *machine) {
	victim.cutOff()
	s.rotate(other)
	s.awaitDeposed(victim, other)
	victim.reconnect()
}

func (s *storm) powerCut(victim, other *machine) {
	s.rotate(other)
	victim.powerOff()
	s.boot(victim)
}

func (s *storm) partitionAndFence(victim, other *machine) {
	victim.cutOff()
	for _, workload := range stormWorkloads {
		if s.homes[workload] == victim {
			s.move(other, workload, other)
		}
	}
	s.awaitDeposed(victim, other)
	victim.powerOff()
	s.insist(other, "", "node", "fence", victim.name)
	s.awaitWriting()
	s.boot(victim)
	s.insist(other, "", "node", "resume", victim.name)
}

func (s *storm) crashEtcd() {
	s.rotate(s.machines[0])
	s.etcd.Kill()
	s.etcd.Restart()
}

func (s *storm) freezeEtcd() {
	s.rotate(s.machines[1])
	for _, member := range s.etcd.Members {
		member.Pause()
	}
	s.machines[1].run("get", "nodes").Want(1, "etcd at")
	for _, member := range s.etcd.Members {
		member.Resume()
	}
}

func (s *storm) loseEtcdMember() {
	s.etcd.Members[s.random.IntN(3)].Kill()
	s.rotate(s.machines[2])
}

func (s *storm) boot(m *machine) {
	m.powerOn()
	m.serve()
	s.startWriters(m)
}

// awaitDeposed waits until the cluster has a controller that is not the victim.
func (s *storm) awaitDeposed(victim, other *machine) {
	other.awaitNode(victim.name, "it is silent")
	s.controller(other)
}

func (s *storm) startWriters(m *machine) {
	self, err := os.Executable()
	m.host.Must(err)
	for _, workload := range stormWorkloads {
		cmd := exec.Command(self)
		cmd.Env = []string{writerVar + "=" + workload, nodeVar + "=" + m.name, "BELAY_ROOT=" + m.host.Root}
		s.writers[workload] = append(s.writers[workload], m.launch(cmd))
	}
}

// insist repeats a command, as one that meets a fault tells its user to.
func (s *storm) insist(m *machine, input string, args ...string) {
	s.t.Helper()
	sandbox.Eventually(s.t, func() error {
		if result := m.start(input, args...).Wait(); result.Code != 0 {
			return fmt.Errorf("%v", result)
		}
		return nil
	})
}

func (s *storm) move(from *machine, workload string, to *machine) {
	s.homes[workload] = to
	s.insist(from, pod(workload, to.name), "apply", "-f", "-", "--wait=false")
}

// rotate sends every workload to another node, and does not wait for it.
func (s *storm) rotate(from *machine) {
	var pods []string
	for _, workload := range stormWorkloads {
		s.homes[workload] = s.machines[(slices.Index(s.machines, s.homes[workload])+1+s.random.IntN(2))%3]
		pods = append(pods, pod(workload, s.homes[workload].name))
	}
	s.insist(from, strings.Join(pods, "---\n"), "apply", "-f", "-", "--wait=false")
}

func (s *storm) records(workload string) []string {
	log, err := os.ReadFile(filepath.Join(s.storage.VolumeDir(workload), logName))
	if err != nil {
		s.t.Fatal(err)
	}
	return slices.Collect(strings.Lines(string(log)))
}

// awaitWriting waits for a new record from each workload on its present node.
func (s *storm) awaitWriting() {
	s.t.Helper()
	for _, workload := range stormWorkloads {
		before, home := len(s.records(workload)), s.homes[workload]
		sandbox.Eventually(s.t, func() error {
			s.wantOneWriter(workload)
			if now := s.records(workload); len(now) == before || !strings.HasSuffix(now[len(now)-1], " "+home.name+"\n") {
				return fmt.Errorf("workload %s does not write on node %s", workload, home.name)
			}
			return nil
		})
	}
}

func (s *storm) wantOneWriter(workload string) {
	for _, writer := range s.writers[workload] {
		if complaint := writer.Result().Stderr; complaint != "" {
			s.t.Fatalf("workload %s: %s", workload, complaint)
		}
	}
}

func (s *storm) checkRecords(workload string) {
	s.wantOneWriter(workload)
	kept := map[string]bool{}
	for n, record := range s.records(workload) {
		kept[record] = true
		if !strings.HasPrefix(record, strconv.Itoa(n)+" ") {
			s.t.Fatalf("workload %s: record %d is %q", workload, n, record)
		}
	}
	acknowledged := 0
	for _, writer := range s.writers[workload] {
		for record := range strings.Lines(writer.Result().Stdout) {
			acknowledged++
			if !kept[record] {
				s.t.Fatalf("workload %s: record %q was acknowledged, and is lost", workload, record)
			}
		}
	}
	if acknowledged == 0 {
		s.t.Fatalf("workload %s acknowledged nothing", workload)
	}
}
