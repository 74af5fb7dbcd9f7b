//go:build system

package packaging

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

// install boots systemd, and installs belay with its root in /srv/belay.
func (m *machine) install() {
	m.t.Helper()
	m.bootSystemd()
	m.sh("dpkg -i " + m.give(built(m.t, "*.deb")) + "; echo BELAY_ROOT=/srv/belay >>/etc/default/belay")
}

// configure adds a drop-in to a service.
func (m *machine) configure(service, text string) {
	m.t.Helper()
	m.write("/etc/systemd/system/"+service+".service.d/override.conf", text)
	m.sh("systemctl daemon-reload")
}

// documented returns the unit text in docs/install.md that has the word.
func (m *machine) documented(word string) string {
	m.t.Helper()
	page, err := os.ReadFile(filepath.Join(harness.Module(), "docs/install.md"))
	m.Must(err)
	for _, block := range strings.Split(string(page), "```ini\n")[1:] {
		if block, _, _ = strings.Cut(block, "```"); strings.Contains(block, word) {
			return block
		}
	}
	m.t.Fatalf("no unit in the docs has %s", word)
	return ""
}

// server notifies systemd, appends to a file in /srv/db for as long as it runs,
// and takes its time over a last write when it is stopped.
const server = `#!/bin/sh -e
trap 'sleep 0.5; echo stopped >>/srv/db/beats; exit' TERM
id -un >>/srv/db/beats
systemd-notify --ready
while :; do echo beat >>/srv/db/beats; sleep 0.1 || :; done`

// addWriter adds a sandboxed service that has a claim in the documented way.
func (m *machine) addWriter(service, claim string) {
	m.t.Helper()
	m.write("/usr/local/bin/server", server)
	m.sh("chmod +x /usr/local/bin/server")
	m.write("/etc/systemd/system/"+service+".service",
		"[Service]\nType=notify\nNotifyAccess=all\nUser=nobody\nProtectSystem=strict\nPrivateTmp=yes\nKillMode=mixed\nExecStart=/usr/local/bin/server")
	m.configure(service, strings.NewReplacer("@db", "@"+claim, "volumes/db", "volumes/"+claim).Replace(m.documented("BindPaths=")))
}

// undisturbed returns a check that the very same mounts are there, and that the
// service is the same process and still writes.
func (m *machine) undisturbed(service string) func() {
	m.t.Helper()
	const list = "grep -E '/belay/(staging|workloads)/' /proc/1/mountinfo"
	mounts, pid := m.sh(list), m.show(service, "MainPID")
	return func() {
		m.t.Helper()
		m.want(list, mounts)
		m.want("systemctl show --value -p MainPID "+service, pid)
		count := "nsenter -t " + pid + " -m wc -l /srv/db/beats | cut -d' ' -f1"
		m.await(fmt.Sprintf("test $(%s) -gt %s", count, m.sh(count)))
	}
}

func TestServiceIsReadyOnceItAnswersAndTheHostSeesItsMounts(t *testing.T) {
	m := newMachine(t)
	m.install()
	m.start("echo BELAY_AUDIT=often >>/etc/default/belay; systemctl start belay").Wait().Want(1, "Job for belay.service failed")
	m.sh("systemctl stop belay; grep 'BELAY_AUDIT in /etc/default/belay' /srv/log; sed -i /often/d /etc/default/belay")

	// While another has the root's lock, belay runs but cannot serve.
	m.sh("mkdir /srv/belay; systemd-run -u holder flock /srv/belay sleep infinity")
	m.await("! flock -n /srv/belay true")
	m.sh("systemctl start --no-block belay")
	m.await("pgrep -x belay")
	m.want("systemctl is-active belay || true", "activating")
	m.sh("systemctl stop holder; systemctl start belay; test -S /srv/belay/belay.sock")

	m.doMainJob("/usr")
	m.want("ls -A /var/lib/belay", "")
	pid := m.show("belay", "MainPID")
	m.want("readlink /proc/"+pid+"/ns/mnt", m.sh("readlink /proc/1/ns/mnt"))
	m.want("children=$(pgrep -P "+pid+"); for child in $children; do grep -azE 'NOTIFY_SOCKET|WATCHDOG' /proc/$child/environ || true; done", "")
	m.start("systemctl show -p Before belay").Wait().Want(0, "docker.service", "podman.service", "podman-restart.service")
}

func TestUsersOutliveRestartStopAndWatchdog(t *testing.T) {
	m := newMachine(t)
	m.install()
	// The sleep stands for the daemon that a mount helper leaves.
	m.configure("belay", "[Service]\nWatchdogSec=3\nRestartSec=0\nExecStartPost=setsid -f sleep infinity\nExecStopPost=echo result: $SERVICE_RESULT")
	m.addWriter("app", "db")
	m.sh("belay volume create db; systemctl start app; systemctl is-active belay")
	m.want("head -1 /run/belay-volumes/db/beats", "nobody")
	check, helper := m.undisturbed("app"), m.sh("pgrep -f '^sleep infinity'")

	for _, step := range []string{"restart", "stop", "start"} {
		m.sh("systemctl " + step + " belay; kill -0 " + helper)
		check()
	}

	m.await(`test "$(systemctl show --value -p WatchdogTimestampMonotonic belay)" -gt $(($(systemctl show --value -p ActiveEnterTimestampMonotonic belay) + 3000000))`)
	pid := m.show("belay", "MainPID")
	m.sh("kill -STOP " + pid)
	m.await("test ! -e /proc/" + pid + " && systemctl is-active belay")
	m.sh("grep -x 'result: watchdog' /srv/log; grep '^goroutine ' /srv/log; belay path systemd-db-$(cat /etc/machine-id) data; kill -0 " + helper)
	check()

	m.sh("systemctl restart app; systemctl stop app")
	m.await("test $(systemctl show --value -p ActiveState belay-volume@db) = inactive")
	m.want("grep /belay/workloads/ /proc/1/mountinfo || ls /run/belay-volumes", "")
	m.want("belay run -v db:/mnt/db -- grep -c stopped /mnt/db/beats", "2")
}

func TestServiceNeverStartsWithoutItsVolume(t *testing.T) {
	m := newMachine(t)
	m.install()
	m.addWriter("app", "db")
	m.sh("systemctl start --no-block app")
	m.await("belay get workloads | grep systemd-db")
	m.want("systemctl is-active app || true", "inactive")
	m.sh("belay volume create db; systemctl start app")

	for _, name := range []string{"a:b", "_a", strings.Repeat("a", 213)} {
		m.start("systemctl start belay-volume@" + name).Wait().Want(1)
		m.sh("grep '^" + name + " is not a valid name' /srv/log")
	}

	// With belay stopped, nothing mends the mount. Only the guard can refuse a directory that takes writes.
	m.sh("systemctl stop belay; umount /run/belay-volumes/db/; chmod 777 /run/belay-volumes/db/")
	m.start("systemctl try-restart app").Wait().Want(1)
	m.sh("grep 'is not a mountpoint' /srv/log")
}

func TestServiceCanHaveAClaimThatDockerNamed(t *testing.T) {
	m := newMachine(t)
	m.install()
	for i, claim := range []string{"Shop_db.", "shop_db.", strings.Repeat("a", 212)} {
		service := fmt.Sprint("app", i)
		m.addWriter(service, claim)
		m.sh("belay volume create " + claim + "; systemctl start " + service)
		m.want("grep -c nobody /run/belay-volumes/"+claim+"/beats", "1")
	}
	m.sh("systemctl stop app0 app1 app2")
	m.await("! grep /belay/workloads/ /proc/1/mountinfo")
}

func TestServiceStartsOnceAnUnfinishedReleaseHasEnded(t *testing.T) {
	m := newMachine(t)
	m.install()
	m.addWriter("app", "db")
	m.sh("belay volume create db; systemctl start app")
	m.sh("systemd-run -u holder --service-type=exec --working-directory=/run/belay-volumes/db sleep infinity; systemctl stop app")
	m.await("belay get workloads -o json | grep '\"deleted\"'")
	m.sh("systemctl kill --kill-who=control --signal=KILL belay-volume@db; systemctl start --no-block app")
	m.await("grep 'is being deleted; apply' /srv/log")
	m.sh("systemctl stop holder")
	m.await("systemctl is-active app")
}

func TestShutdownStopsUsersThenReleasesThenStopsBelay(t *testing.T) {
	m := newMachine(t)
	m.install()
	m.addWriter("app", "db")
	m.write("/etc/systemd/system/wrapped.service", m.documented("belay run"))
	m.write("/etc/systemd/system/docker.service", "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=test -S /srv/belay/belay.sock\nExecStop=sleep 1")
	for _, service := range []string{"app", "wrapped", "docker"} {
		m.write("/etc/systemd/system/"+service+".service.d/note.conf",
			`[Service]`+"\n"+`ExecStopPost=+sh -c 'test -S /srv/belay/belay.sock && echo %N $SERVICE_RESULT >>/srv/stopped'`)
	}
	m.configure("belay", "[Service]\nExecStopPost=sh -c 'sort -o /srv/stopped /srv/stopped; echo %N $SERVICE_RESULT >>/srv/stopped; ls /srv/belay/workloads >>/srv/stopped'")
	m.write("/etc/systemd/system/all.target", "[Unit]\nWants=docker.service app.service wrapped.service")
	m.sh("belay volume create db; systemctl start all.target; systemctl is-active docker")
	m.want("grep -c nobody /run/belay-volumes/db/beats", "2")

	m.start("systemctl exit")
	m.init.Wait()
	m.WantFile(filepath.Join(m.srv, "stopped"), "app success\ndocker success\nwrapped success\nbelay success\n")
	m.Root = filepath.Join(m.srv, "belay")
	m.OK("run", "-v", "db:"+filepath.Join(m.Dir, "db"), "--", "grep", "-c", "stopped", "db/beats").Want(0, "2\n")
}

func TestHelperStuckOnAHungMountHoldsUpNoRestart(t *testing.T) {
	m := newMachine(t)
	m.Must(os.Mkdir(filepath.Join(m.srv, "hung"), 0o755))
	hung := fusetest.Mount(t, filepath.Join(m.srv, "hung"))
	defer hung.Kill()
	m.install()
	// A restart that waited for the helper would now never end.
	m.configure("belay", "[Service]\nTimeoutStopSec=infinity")
	m.sh("systemctl start belay")

	hung.Swallow()
	before := hung.Requests()
	m.write("/tmp/pod.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: stuck}, spec: {volumes: [{name: v, hostPath: {path: /srv/hung/"+fusetest.Subdir+"}}]}}")
	m.sh("belay apply -f /tmp/pod.yaml --wait=false")
	sandbox.Eventually(t, func() error {
		if hung.Requests() == before {
			return errors.New("nothing has touched the mount")
		}
		return nil
	})
	helper := m.sh("pgrep -x belay-helper")
	m.sh("systemctl restart belay")
	m.doMainJob("/usr")
	m.sh("grep 'disk sleep' /proc/" + helper + "/task/*/status")
}
