package connect

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// suspendPatience is how long Ctrl-Z waits for the root to be handed back.
const suspendPatience = 2 * time.Second

// deferSuspension makes Ctrl-Z end a context, and stop the process only at end. A
// command that stopped with the root's lock would keep every other waiting.
func deferSuspension() (suspending context.Context, end func()) {
	suspending, ask := context.WithCancel(context.Background())
	var original sigaction
	setSuspendAction(nil, &original)
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, unix.SIGTSTP)
	ending, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		select {
		case <-caught:
			ask()
			select {
			case <-ending:
			case <-time.After(suspendPatience):
			}
		case <-ending:
		}
		// Go never gives this signal back by itself. Ignore makes it forget its
		// handler, so that a later Notify installs that again.
		signal.Ignore(unix.SIGTSTP)
		setSuspendAction(&original, nil)
		if suspending.Err() != nil || len(caught) > 0 {
			suspend()
		}
	}()
	return suspending, sync.OnceFunc(func() {
		close(ending)
		<-ended
	})
}

// suspend signals its own thread, so that it returns only once the process goes on.
func suspend() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGTSTP)
}

// sigaction has room for the kernel's structure on every architecture.
type sigaction [8]uint64

func setSuspendAction(action, old *sigaction) {
	const signalSetSize = 8
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTSTP),
		uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(old)), signalSetSize, 0, 0)
}
