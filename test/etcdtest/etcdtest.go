// Package etcdtest runs the etcd program for tests, inside the sandbox.
package etcdtest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/sandbox"
)

// Options says what to start. The zero value is one member without TLS.
type Options struct {
	Members int
	// TLS makes etcd serve https, and demand a client certificate.
	TLS bool
	// Host is the IP address for clients; 127.0.0.1 by default.
	Host string
	// Flags are passed to each member, after those that they may override.
	Flags []string
}

// Cluster is a running etcd, which is killed when the test ends.
type Cluster struct {
	Members   []*Member
	Endpoints []string
	// CA, Cert and Key are the files that a client needs for TLS.
	CA, Cert, Key string
}

// Member is one etcd process.
type Member struct {
	// Dir holds its data, and may be copied or replaced while it is killed.
	Dir string

	tb      testing.TB
	args    []string
	metrics string
	cmd     *exec.Cmd
}

// The sandbox has a network of its own, so ports below the ephemeral range are free.
var portsUsed atomic.Int32

func address(host string) string { return net.JoinHostPort(host, fmt.Sprint(23790+portsUsed.Add(1))) }

// Start returns once the cluster serves. It skips the test if etcd is not installed.
func Start(tb testing.TB, options Options) *Cluster {
	tb.Helper()
	sandbox.NeedPrograms(tb, "etcd")
	const loopback = "127.0.0.1"
	dir, cluster, scheme := sandbox.Dir(tb), &Cluster{}, "http://"
	if options.Host == "" {
		options.Host = loopback
	}
	flags := []string{"--heartbeat-interval=50", "--election-timeout=500", "--logger=zap"}
	if options.TLS {
		scheme = "https://"
		cluster.CA, cluster.Cert, cluster.Key = Certificates(tb, options.Host)
		flags = append(flags, "--client-cert-auth", "--trusted-ca-file="+cluster.CA, "--cert-file="+cluster.Cert, "--key-file="+cluster.Key)
	}
	var peers []string
	for i := range max(options.Members, 1) {
		name, endpoint, peer := fmt.Sprint("m", i), scheme+address(options.Host), "http://"+address(loopback)
		m := &Member{tb: tb, Dir: filepath.Join(dir, name), metrics: "http://" + address(loopback)}
		m.args = append([]string{
			"--name=" + name, "--data-dir=" + m.Dir, "--listen-metrics-urls=" + m.metrics,
			"--listen-client-urls=" + endpoint, "--advertise-client-urls=" + endpoint,
			"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer,
		}, flags...)
		cluster.Members, cluster.Endpoints = append(cluster.Members, m), append(cluster.Endpoints, endpoint)
		peers = append(peers, name+"="+peer)
	}
	for _, m := range cluster.Members {
		m.args = append(append(m.args, "--initial-cluster="+strings.Join(peers, ",")), options.Flags...)
		tb.Cleanup(m.Kill)
	}
	cluster.Restart()
	return cluster
}

// Kill kills every member.
func (c *Cluster) Kill() {
	for _, m := range c.Members {
		m.Kill()
	}
}

// Restart starts the members that are killed, and returns once all serve.
func (c *Cluster) Restart() {
	for _, m := range c.Members {
		m.Start()
	}
	for _, m := range c.Members {
		sandbox.Eventually(m.tb, m.healthy)
	}
}

// Start starts a killed member on its data, and does not wait for it.
func (m *Member) Start() {
	if m.cmd != nil {
		return
	}
	log, err := os.Create(m.Dir + ".log")
	m.must(err)
	defer log.Close()
	cmd := exec.Command("etcd", m.args...)
	cmd.Stdout, cmd.Stderr = log, log
	m.must(cmd.Start())
	m.cmd = cmd
}

// Kill ends the process with no warning.
func (m *Member) Kill() {
	if m.cmd != nil {
		m.must(m.cmd.Process.Kill())
		_ = m.cmd.Wait() // it reports the signal
		m.cmd = nil
	}
}

// Pause returns once the process has stopped. Its connections stay open.
func (m *Member) Pause() {
	m.must(m.cmd.Process.Signal(syscall.SIGSTOP))
	var err error = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, m.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil)
	}
	m.must(err)
}

// Resume undoes Pause.
func (m *Member) Resume() { m.must(m.cmd.Process.Signal(syscall.SIGCONT)) }

func (m *Member) healthy() error {
	client := http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(m.metrics + "/health")
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode == http.StatusOK {
			return nil
		}
		body, _ := io.ReadAll(response.Body)
		err = errors.New(string(body))
	}
	log, _ := os.ReadFile(m.Dir + ".log")
	return fmt.Errorf("etcd does not serve: %w\n%s", err, log[max(0, len(log)-2000):])
}

func (m *Member) must(err error) {
	m.tb.Helper()
	if err != nil {
		m.tb.Fatal(err)
	}
}
