//go:build system

package soak

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/belay-storage/belay/api"
)

// run is the life of a claim that `belay run` makes. One command writes a canary,
// and the next must find it.
func (a actor) run() error {
	l := a.newLife()
	class, text := pick(a, api.ClassDir, api.ClassDisk, "attaching"), a.word()
	l.step("run", func() error { return l.command(class, "echo "+text+" >canary", text) })
	l.step("run", func() error { return l.command(class, "true", text) })
	l.step("destroy", func() error { return l.destroy(l.namespace, "data") })
	return l.err
}

// command runs a script on the volume, and wants the canary there both then and a
// while later, even if `run` is killed in between.
func (l *life) command(class, script, text string) error {
	dir := filepath.Join(l.Dir, "mnt")
	cmd := l.Command("run", "-n", l.namespace, "-v", "data:"+dir, "--class", class, "--size=16Mi", "--timeout", patience.String(), "--",
		"sh", "-c", fmt.Sprintf("cd %s; %s; cat canary || exit; read _; cat %[1]s/canary", dir, script))
	messages, err := os.Create(filepath.Join(l.Dir, "run.log"))
	if err != nil {
		return err
	}
	defer messages.Close()
	cmd.Stderr = messages
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	lines := bufio.NewReader(stdout)
	first, _ := lines.ReadString('\n') // the comparison tells of a failure
	l.pause(time.Second)
	killed := l.oneIn(4)
	if killed {
		l.note("kills of run")
		_ = cmd.Process.Kill() // it may have failed
		l.pause(time.Second)
	}
	stdin.Close()
	second, _ := io.ReadAll(lines)
	if err = cmd.Wait(); killed {
		err = nil
	}
	if want := text + "\n"; err != nil || first != want || string(second) != want {
		said, _ := os.ReadFile(messages.Name())
		return errors.Join(err, fmt.Errorf("read %q and then %q, want %q\n%s", first, second, want, said))
	}
	return nil
}
