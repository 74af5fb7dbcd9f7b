package dockerplugin

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// listen makes a socket that only its owner can open. Its file outlasts belay:
// Docker waits for a plugin that refuses a connection, but makes local volumes
// in place of one that it cannot find.
func listen(ctx context.Context, path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		failed := c.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(failed, err)
	}}
	listener, err := config.Listen(ctx, "unix", path)
	if err == nil {
		listener.(*net.UnixListener).SetUnlinkOnClose(false)
	}
	return listener, err
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("it exists, and is not a socket; move it aside, or give another --docker-socket")
	}
	conn, err := net.Dial("unix", path)
	if errors.Is(err, unix.ECONNREFUSED) {
		return os.Remove(path)
	}
	if err != nil {
		return err
	}
	conn.Close()
	return errors.New("another process serves it; stop that, or give another --docker-socket")
}

type unseenKey struct{}

// noteCaller marks a connection from outside belay's PID namespace, for which
// the kernel gives no PID.
func noteCaller(ctx context.Context, conn net.Conn) context.Context {
	var caller *unix.Ucred
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { caller, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	return context.WithValue(ctx, unseenKey{}, caller == nil || caller.Pid == 0)
}

func callerUnseen(ctx context.Context) bool { return ctx.Value(unseenKey{}) == true }
