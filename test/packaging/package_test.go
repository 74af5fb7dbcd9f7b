//go:build system

package packaging

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

const version = "1.2.3"

func distDir() string { return filepath.Join(os.TempDir(), "dist") }

// Without -trimpath the build shares Go's cache with the other tests.
var makeDist = sync.OnceValue(func() error {
	cmd := exec.Command(filepath.Join(harness.Module(), "packaging/dist"), distDir(), runtime.GOARCH)
	cmd.Env = append(os.Environ(), "VERSION="+version, "GOFLAGS=-trimpath=false -buildvcs=false")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("dist: %w\n%s", err, out)
	}
	return nil
})

// built returns the one file of dist's that matches.
func built(t *testing.T, pattern string) string {
	t.Helper()
	sandbox.NeedPrograms(t, "nfpm", "dpkg", "rpm")
	if err := makeDist(); err != nil {
		t.Fatal(err)
	}
	files, _ := filepath.Glob(filepath.Join(distDir(), pattern))
	if len(files) != 1 {
		t.Fatalf("%s matches %v", pattern, files)
	}
	return files[0]
}

func TestBinaryIsStaticAndSaysWhatWasBuilt(t *testing.T) {
	t.Parallel()
	h, path := harness.New(t), built(t, "belay-"+version+"-linux-*")
	file, err := elf.Open(path)
	h.Must(err)
	defer file.Close()
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("it needs a dynamic linker")
	}
	for _, arg := range []string{"version", "--version"} {
		h.Launch(exec.Command(path, arg)).Wait().Want(0, "belay "+version+" go", "linux/"+runtime.GOARCH)
	}
	check := exec.Command("sha256sum", "-c", "SHA256SUMS")
	check.Dir = distDir()
	h.Launch(check).Wait().Want(0, ".deb: OK", ".rpm: OK", runtime.GOARCH+": OK")
}

func TestDebWorksWithoutSystemdOrCheckout(t *testing.T) {
	m := newMachine(t)
	sandbox.NeedPrograms(t, "man", "systemd-analyze")
	m.boot("sleep", "infinity")
	m.sh("dpkg -i " + m.give(built(t, "*.deb")))
	m.want("ls -A /var/lib/belay; dpkg --verify belay", "")
	m.doMainJob("/usr")

	m.want("dpkg-query -Wf '${Conffiles}' belay | cut -d' ' -f2", "/etc/default/belay")
	m.want("systemd-analyze verify belay.service belay-volume@db.service 2>&1", "")
	m.want(`for page in /usr/share/man/man8/belay*; do zcat "$page" | groff -man -ww -z; done 2>&1`, "")
	m.start("man belay belay-serve belay-volume-create").Wait().Want(0, "belay-run(8)", "--audit", "BELAY_AUDIT", "--size")
	m.want(`set +eu; trap - ERR
		. /usr/share/bash-completion/bash_completion; . /usr/share/bash-completion/completions/belay
		COMP_LINE='belay describe claim no' COMP_WORDS=($COMP_LINE) COMP_CWORD=3 COMP_POINT=${#COMP_LINE}
		__start_belay; echo "${COMPREPLY[@]}"`, "notes")
	m.sh("cd /usr/share; test -s zsh/vendor-completions/_belay; test -s fish/vendor_completions.d/belay.fish; test -s belay/prometheus/alerts.yaml")
}

func TestInstallFromAGitURL(t *testing.T) {
	m := newMachine(t)
	sandbox.NeedPrograms(t, "git", "make")
	build := exec.Command("sh", "-ec", `git clone -q "file://$0" clone; make -C clone`, harness.Module())
	build.Dir = m.srv
	// This compiles belay's packages anew, which a busy machine may take long over.
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	m.bootSystemd()
	commit := m.sh("cd /srv/clone; git rev-parse --short HEAD")
	tag := m.sh("/srv/clone/packaging/version")
	m.sh("make -C /srv/clone install; mount -t tmpfs gone /srv/clone; systemctl daemon-reload; systemctl enable --now belay")
	m.start("belay version").Wait().Want(0, "belay "+tag+" ")
	if strings.Contains(tag, "+") && !strings.HasSuffix(tag, commit) {
		t.Errorf("the version of commit %s is %s", commit, tag)
	}
	m.doMainJob("/usr/local")
	m.want("readlink /proc/"+m.show("belay", "MainPID")+"/exe", "/usr/local/bin/belay")
}

func TestUpgradeAndRemovalDisturbNoMountAndDeleteNoData(t *testing.T) {
	for format, commands := range map[string]struct{ install, upgrade, remove string }{
		"deb": {
			"dpkg -i $package",
			`dpkg-deb -R $package /tmp/next; sed -i 's/^Version.*/&.1/' /tmp/next/DEBIAN/control
			dpkg-deb -Znone -b /tmp/next /tmp/next.deb; dpkg -i /tmp/next.deb`,
			"dpkg --remove belay; test -e /etc/default/belay; dpkg --purge belay",
		},
		// Debian's rpm knows of no package, not even the shell's.
		"rpm": {
			"rpm --force-debian --nodeps -i $package",
			"rpm --force-debian --nodeps --reinstall $package",
			"rpm --force-debian -e belay; test -e /etc/default/belay.rpmsave",
		},
	} {
		t.Run(format, func(t *testing.T) {
			m := newMachine(t)
			m.bootSystemd()
			with := "package=" + m.give(built(t, "*."+format)) + "\n"
			m.sh(with + commands.install)
			m.want("ls -A /var/lib/belay", "")
			m.sh("echo BELAY_NODE=mine >>/etc/default/belay; systemctl enable --now belay")
			m.doMainJob("/usr")
			m.addWriter("app", "notes")
			m.sh("systemctl start app")
			before, daemon := m.undisturbed("app"), m.show("belay", "MainPID")

			m.sh(with + commands.upgrade)
			if now := m.show("belay", "MainPID"); now == daemon {
				t.Fatal("the old belay still runs")
			}
			m.want("systemctl is-active belay; systemctl is-enabled belay; tail -1 /etc/default/belay", "active\nenabled\nBELAY_NODE=mine")
			m.sh("belay path demo data")
			before()

			m.sh(commands.remove)
			m.want("pgrep -x belay || find /usr/bin /etc/systemd /usr/lib/systemd /usr/share/man/man8 -name 'belay*'", "")
			before()
			m.sh(with + commands.install + "\nbelay path demo data")
			m.want("belay run -v notes:/mnt/notes -- cat /mnt/notes/log", "kept")
		})
	}
}

func TestRpmHasTheFilesOfTheDeb(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	sh := func(script string) harness.Result {
		return h.Launch(exec.Command("bash", "-ec", script, built(t, "*.rpm"), built(t, "*.deb"))).Wait()
	}
	sh(`diff <(rpm -qp --qf '[%{FILEMODES:perms} %{FILENAMES}\n]' "$0" | grep -v ^d | sed s/site-functions/vendor-completions/ | sort) \
		<(dpkg-deb -c "$1" | awk '!/^d/ { print $1, substr($6, 2) }' | sort)`).Want(0)
	sh(`rpm -qp --qf '%{VERSION} [%{FILENAMES} %{FILEFLAGS:fflags}\n]' "$0"`).Want(0, version+" ", "/etc/default/belay cn\n", "/usr/bin/belay")
}
