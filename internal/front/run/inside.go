package run

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// obey carries out orders until it is the command, or until the parent has gone.
func obey(conn *net.UnixConn, command []string) int {
	var space namespace
	for {
		o, file, gone := receive[order](conn)
		if gone != nil {
			return statusNotDone
		}
		var err error
		reply := answer{Status: statusNotDone}
		switch {
		case o.Isolate != "":
			err = space.isolate(o.Isolate)
		case o.Attach != "":
			err = errors.Join(space.attach(file, o.Attach), file.Close())
		case o.Enter != "":
			err = enter(o.Enter)
		case o.Exec:
			reply.Status, err = execute(command)
		}
		if err != nil {
			reply.Message = err.Error()
		}
		if send(conn, reply, nil) != nil {
			return statusNotDone
		}
	}
}

// enter looks the working directory up anew: a volume may now cover it.
func enter(dir string) error {
	if err := unix.Chdir(dir); err != nil {
		return fmt.Errorf("enter the working directory %s, with the volumes mounted: %w\nstart from another directory", dir, err)
	}
	return nil
}

// execute finds and runs a command as a shell does. It returns only on failure.
func execute(command []string) (int, error) {
	name := command[0]
	candidates := []string{name}
	if name != "" && !strings.Contains(name, "/") {
		candidates = nil
		for _, dir := range filepath.SplitList(cmp.Or(os.Getenv("PATH"), "/usr/local/bin:/usr/bin:/bin")) {
			candidates = append(candidates, cmp.Or(dir, ".")+"/"+name)
		}
	}
	var refusal error
	for _, path := range candidates {
		err := unix.Exec(path, command, os.Environ())
		if errors.Is(err, unix.ENOEXEC) && isScript(path) {
			err = unix.Exec("/bin/sh", append([]string{"sh", path}, command[1:]...), os.Environ())
		}
		if refusal == nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
			refusal = fmt.Errorf("cannot run %s: %w", path, err)
		}
	}
	if refusal != nil {
		return statusCannotRun, refusal
	}
	return statusNotFound, fmt.Errorf("%s: command not found", name)
}

// isScript tells text without a #! line from a program for another machine.
func isScript(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, 80)
	n, _ := file.Read(start)
	return !strings.Contains(string(start[:n]), "\x00")
}
