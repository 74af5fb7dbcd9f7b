// Package worker runs a function of this program in a process of its own, by
// executing the program again under another name.
//
// A thread that waits on a hung filesystem can survive SIGKILL. Its process then
// cannot exit, and keeps its files open and its locks held. So such work goes to
// a worker, which has none of its parent's files and which nobody must wait for.
package worker

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Kind describes one kind of worker.
type Kind struct {
	// Name is the worker's argv[0], and its name in ps, which shows 15 bytes. An
	// environment variable would not do, since the worker's children inherit it.
	Name string
	// Run is the worker's main function, and returns its exit status. parent is
	// the other end of Process.Conn.
	Run func(parent *net.UnixConn, args []string) int
	// DiesWithParent has the kernel kill the worker when its parent ends.
	DiesWithParent bool
	// Foreground is for a worker that will execute a user's command. It keeps its
	// parent's terminal, working directory and inherited files. Any other worker
	// gets a session of its own, works in /, and has /dev/null as its standard files.
	Foreground bool
	// Packets makes the connection keep the boundaries between messages.
	Packets bool
	// Namespaces holds the CLONE_NEW flags of the namespaces to make for it.
	Namespaces uintptr
}

var (
	kinds      = map[string]*Kind{}
	mainCalled bool
)

// Register makes a kind known to Main. Call it to initialize a package's variable.
func Register(kind Kind) *Kind {
	if kinds[kind.Name] != nil {
		panic("two kinds of worker are named " + kind.Name)
	}
	kinds[kind.Name] = &kind
	return &kind
}

// Main returns at once, unless this process was started as a worker. Then it
// runs the worker and exits. Call it first in main and in TestMain.
func Main() {
	mainCalled = true
	kind := kinds[os.Args[0]]
	if kind == nil {
		return
	}
	parent, err := connectToParent()
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s cannot be started by hand: %v\n", kind.Name, err)
		os.Exit(1)
	}
	_ = os.WriteFile("/proc/self/comm", []byte(kind.Name), 0) // otherwise ps says "exe"
	if !kind.Foreground {
		closeInherited()
	}
	os.Exit(kind.Run(parent, os.Args[2:]))
}

// connectToParent takes over the socket whose number is the first argument.
func connectToParent() (*net.UnixConn, error) {
	if len(os.Args) < 2 {
		return nil, errors.New("it was given no socket")
	}
	fd, err := strconv.ParseUint(os.Args[1], 10, 31)
	if err != nil {
		return nil, err
	}
	return connect(int(fd))
}

// connect takes over a socket's descriptor. The connection closes on exec.
func connect(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("not a Unix socket"), conn.Close())
	}
	return unixConn, nil
}

// closeInherited closes what the parent was itself given, such as a pipe or the
// lock of flock(1).
func closeInherited() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, _ := strconv.Atoi(entry.Name()); fd > unix.Stderr && isInherited(fd) {
			_ = unix.Close(fd)
		}
	}
}

// isInherited relies on Go marking all that it opens as close-on-exec.
func isInherited(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}
