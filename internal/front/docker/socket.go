package docker

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// listen makes a socket that only its owner can open. Its file outlasts belay:
// Docker waits for a plugin that refuses a connection, but makes local volumes
// in place of one that it cannot find.
func listen(ctx context.Context, path string) (*listener, error) {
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
	opened, err := config.Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	l := &listener{opened.(*net.UnixListener)}
	l.SetUnlinkOnClose(false)
	return l, nil
}

// rootSuffix names the file beside the socket that says which root it serves.
const rootSuffix = ".root"

// ServedRoot returns the root that was last served on a socket, or "".
func ServedRoot(socket string) string {
	root, _ := os.ReadFile(socket + rootSuffix)
	return string(root)
}

// RemoveSocket removes the socket of a root that has been deleted, for which Docker
// would wait at every call. It fails if a process serves the socket.
func RemoveSocket(socket string) error {
	if err := removeStale(socket); err != nil {
		return err
	}
	return os.Remove(socket + rootSuffix)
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

// listener can be closed without losing a caller that has connected already.
type listener struct{ *net.UnixListener }

// refuse has the kernel turn new callers away, which Docker answers by trying
// again. Accept ends once it has returned those that are queued.
func (l listener) refuse() {
	l.control(func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_RD) })
	_ = l.SetDeadline(time.Now())
}

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.UnixListener.Accept()
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return conn, err
	}
	queued := -1
	l.control(func(fd int) { queued, _, _ = unix.Accept4(fd, unix.SOCK_CLOEXEC) })
	if queued < 0 {
		return nil, net.ErrClosed
	}
	file := os.NewFile(uintptr(queued), "caller")
	defer file.Close()
	return net.FileConn(file)
}

func (l listener) control(use func(fd int)) {
	if raw, err := l.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}
