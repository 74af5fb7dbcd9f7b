package fusetest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const mountPointVar = "BELAY_FUSETEST"

// An order is two bytes on the server's input: one of these, and an errno.
const (
	orderServe byte = iota
	orderStop
	orderSwallow
	orderCount
)

// From linux/fuse.h.
const (
	opLookup      = 1
	opForget      = 2
	opGetattr     = 3
	opOpen        = 14
	opRead        = 15
	opStatfs      = 17
	opRelease     = 18
	opInit        = 26
	opOpendir     = 27
	opReaddir     = 28
	opReleasedir  = 29
	opInterrupt   = 36
	opBatchForget = 42

	requestHeaderSize = 40
	replyHeaderSize   = 16
)

const (
	rootNode = 1 + iota
	fileNode
	subdirNode
)

var (
	native = binary.NativeEndian
	names  = map[string]uint64{File: fileNode, Subdir: subdirNode}
)

func init() {
	dir := os.Getenv(mountPointVar)
	if dir == "" {
		return
	}
	if err := serve(dir); err != nil {
		fmt.Fprintln(os.Stderr, "fusetest:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// server speaks the protocol itself, because a library cannot be told to stop reading.
type server struct {
	device   int
	mode     byte
	errno    syscall.Errno
	requests int
	buf      [64 << 10]byte
}

func serve(dir string) error {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("open /dev/fuse: %w", err)
	}
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device)
	if err := unix.Mount("fusetest", dir, Type, unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return fmt.Errorf("mount on %s: %w", dir, err)
	}
	s := &server{device: device}
	for err == nil {
		fds := []unix.PollFd{{Fd: 0, Events: unix.POLLIN}, {Fd: int32(s.device), Events: unix.POLLIN}}
		if s.mode == orderStop {
			fds[1].Fd = -1
		}
		_, err = unix.Poll(fds, -1)
		if fds[1].Revents != 0 {
			err = s.handle()
		}
		if fds[0].Revents != 0 && err == nil {
			err = s.obey()
		}
		if errors.Is(err, unix.EINTR) {
			err = nil
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (s *server) obey() error {
	var order [2]byte
	if _, err := io.ReadFull(os.Stdin, order[:]); err != nil {
		return err
	}
	if order[0] != orderCount {
		s.mode, s.errno = order[0], syscall.Errno(order[1])
	}
	_, err := fmt.Println(s.requests)
	return err
}

func (s *server) handle() error {
	n, err := unix.Read(s.device, s.buf[:])
	switch {
	case errors.Is(err, unix.EAGAIN):
		return nil
	case errors.Is(err, unix.ENODEV): // unmounted or aborted
		s.device = -1
		return nil
	case err != nil:
		return err
	}
	op, unique, node := native.Uint32(s.buf[4:]), native.Uint64(s.buf[8:]), native.Uint64(s.buf[16:])
	if op == opForget || op == opBatchForget || op == opInterrupt {
		return nil
	}
	s.requests++
	if s.mode == orderSwallow {
		return nil
	}
	var body []byte
	errno := s.errno
	if errno == 0 {
		body, errno = answer(op, node, s.buf[requestHeaderSize:n])
	}
	header := fuse.OutHeader{Length: uint32(replyHeaderSize + len(body)), Status: -int32(errno), Unique: unique}
	_, err = unix.Write(s.device, append(encode(header), body...))
	if errors.Is(err, unix.ENOENT) { // the request was aborted
		return nil
	}
	return err
}

func answer(op uint32, node uint64, in []byte) ([]byte, syscall.Errno) {
	switch op {
	case opInit:
		return encode(fuse.InitOut{Major: 7, Minor: 31, MaxWrite: 4096}), 0
	case opLookup:
		child, ok := names[unix.ByteSliceToString(in)]
		if !ok || node != rootNode {
			return nil, unix.ENOENT
		}
		return encode(fuse.EntryOut{NodeId: child, Attr: attributes(child)}), 0
	case opGetattr:
		return encode(fuse.AttrOut{Attr: attributes(node)}), 0
	case opOpen:
		// Without a flush, closing the file does not wait on a hung server.
		return encode(fuse.OpenOut{OpenFlags: fuse.FOPEN_DIRECT_IO | fuse.FOPEN_NOFLUSH}), 0
	case opOpendir:
		return encode(fuse.OpenOut{}), 0
	case opRead:
		rest := Contents[min(native.Uint64(in[8:]), uint64(len(Contents))):]
		return []byte(rest[:min(int(native.Uint32(in[16:])), len(rest))]), 0
	case opReaddir:
		return entries(node, native.Uint64(in[8:])), 0
	case opStatfs:
		return encode(fuse.StatfsOut{Blocks: 1024, Bfree: 512, Bavail: 512, Bsize: 4096, Frsize: 4096, NameLen: 255}), 0
	case opRelease, opReleasedir:
		return nil, 0
	default:
		return nil, unix.ENOSYS
	}
}

func attributes(node uint64) fuse.Attr {
	if node == fileNode {
		return fuse.Attr{Ino: node, Mode: unix.S_IFREG | 0o644, Nlink: 1, Size: uint64(len(Contents))}
	}
	return fuse.Attr{Ino: node, Mode: unix.S_IFDIR | 0o755, Nlink: 2}
}

// entries uses each node's number as its position in the directory.
func entries(dir, offset uint64) (out []byte) {
	for _, name := range []string{File, Subdir} {
		if node := names[name]; dir == rootNode && node > offset {
			out = append(out, encode([]uint64{node, node})...)
			out = append(out, encode([]uint32{uint32(len(name)), attributes(node).Mode >> 12})...)
			out = append(out, name...)
			out = append(out, make([]byte, -len(name)&7)...)
		}
	}
	return out
}

func encode[T any](value T) []byte {
	data, err := binary.Append(nil, native, value)
	if err != nil {
		panic(err)
	}
	return data
}
