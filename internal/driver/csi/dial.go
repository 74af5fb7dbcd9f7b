package csi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
)

// largestAnswer leaves room for a driver that lists every volume on one page.
const largestAnswer = 64 << 20

// connection is gRPC over a single connect(2). It never reconnects, since what
// listens there next may be another driver, or have other capabilities.
type connection struct {
	*grpc.ClientConn
	file   os.FileInfo
	stream net.Conn
	// unhook stops the connection from being closed when its follower ends.
	unhook func() bool
}

// dial connects to the socket at path, for no longer than ctx lasts.
func dial(ctx context.Context, path string, secrets *knownSecrets) (*connection, error) {
	stream, file, err := connect(ctx, path)
	if err != nil {
		return nil, err
	}
	c := &connection{file: file, stream: stream}
	var used atomic.Bool
	c.ClientConn, err = grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithIdleTimeout(0),
		grpc.WithUnaryInterceptor(secrets.intercept),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(largestAnswer)),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			again := used.Swap(true)
			if again {
				return nil, errHungUp
			}
			// gRPC closes the stream only after the last call has ended, so a driver that
			// shuts down in good order can finish its calls.
			return notifyingConn{stream, sync.OnceFunc(func() { go c.Close() })}, nil
		}))
	if err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	c.unhook = context.AfterFunc(ctx, c.release)
	return c, nil
}

// Close fails the calls in flight. It may be called more than once.
func (c *connection) Close() {
	c.unhook()
	c.release()
}

func (c *connection) release() {
	_ = c.ClientConn.Close()
	_ = c.stream.Close()
}

// waitLost returns true once the driver takes no more calls, or closes the
// connection and returns false when ctx ends.
func (c *connection) waitLost(ctx context.Context) bool {
	if c.WaitForStateChange(ctx, connectivity.Ready) && ctx.Err() == nil {
		return true
	}
	c.Close()
	return false
}

// connect goes through a descriptor, since path may not fit in sun_path.
func connect(ctx context.Context, path string) (net.Conn, os.FileInfo, error) {
	socket, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		if target, linkErr := os.Readlink(path); linkErr == nil && errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("it is a link to %s, which does not exist; start the driver", target)
		}
		return nil, nil, err
	}
	defer socket.Close()
	file, err := socket.Stat()
	if err != nil {
		return nil, nil, err
	}
	if file.Mode().Type() != fs.ModeSocket {
		return nil, nil, errors.New("it is not a socket; remove it, or make it a link to the driver's socket")
	}
	stream, err := new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", socket.Fd()))
	var failed *net.OpError
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		err = errors.New("connection refused: nothing listens on the socket; start the driver")
	case errors.As(err, &failed):
		err = failed.Err // the rest names the descriptor, which tells a user nothing
	}
	return stream, file, err
}

type notifyingConn struct {
	net.Conn
	closed func()
}

func (c notifyingConn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}
