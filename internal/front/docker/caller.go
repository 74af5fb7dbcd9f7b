package docker

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// caller is who sent a request.
type caller struct {
	// pid is 0 for a process outside belay's PID namespace.
	pid int
	// docker is set if the request has the header that Docker sends and Podman does not.
	docker bool
}

type pidKey struct{}

func noteCaller(ctx context.Context, conn net.Conn) context.Context {
	var peer *unix.Ucred
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	if peer == nil {
		return ctx
	}
	return context.WithValue(ctx, pidKey{}, int(peer.Pid))
}

func callerOf(r *http.Request) caller {
	pid, _ := r.Context().Value(pidKey{}).(int)
	return caller{pid, strings.HasPrefix(r.Header.Get("Accept"), "application/vnd.docker.plugins.")}
}

// process includes its start time, which tells it from a later process with the same PID.
type process struct {
	PID     int    `json:"pid"`
	Started string `json:"started"`
}

// dockerd returns the caller if it is Docker's daemon. Other callers, such as
// Podman, exit and still count on their mounts.
func (c caller) dockerd() process {
	if name, _ := os.ReadFile("/proc/" + strconv.Itoa(c.pid) + "/comm"); string(name) != "dockerd\n" {
		return process{}
	}
	started, err := startOf(c.pid)
	if err != nil {
		return process{}
	}
	return process{c.pid, started}
}

// ended is false for no process, and for one that cannot be looked at.
func (p process) ended() bool {
	if p.PID == 0 {
		return false
	}
	started, err := startOf(p.PID)
	return errors.Is(err, fs.ErrNotExist) || err == nil && started != p.Started
}

func startOf(pid int) (string, error) {
	const startField = 19 // counted from the field after the name
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return "", err
	}
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) <= startField {
		return "", unix.EINVAL
	}
	return fields[startField], nil
}
