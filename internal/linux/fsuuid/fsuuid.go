// Package fsuuid asks the kernel for the UUID of a mounted filesystem.
package fsuuid

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ioctlRead is the kernel's _IOR. Its direction bits differ by architecture, so
// they are taken from a request that x/sys has.
func ioctlRead(kind, number, size uintptr) uintptr {
	const directionBits = 0xe0000000
	return unix.BLKGETDISKSEQ&directionBits | size<<16 | kind<<8 | number
}

// request is an ioctl whose answer holds a filesystem's UUID.
type request struct {
	code uintptr
	// input starts the buffer, and offset is where the UUID is left in it.
	input  uint32
	offset int
}

const uuidSize = 16

// anyType is FS_IOC_GETFSUUID, which Linux has since 6.9.
var anyType = request{code: ioctlRead(0x15, 0, 17), offset: 1}

var byType = map[string]request{
	"ext4": {code: ioctlRead('f', 44, 8), input: 16, offset: 8}, // EXT4_IOC_GETFSUUID, since 6.0
	"xfs":  {code: ioctlRead('X', 126, 256), offset: 64},        // XFS_IOC_FSGEOMETRY
}

// Of returns the UUID of the filesystem that holds an open file, or nothing if
// the kernel has no way to tell. It can block on a hung mount.
func Of(fd int, fsType string) (string, error) {
	if id, err := anyType.ask(fd); id != "" || err != nil {
		return id, err
	}
	return ByType(fd, fsType)
}

// ByType is Of with only the filesystem's own request, which older kernels have too.
func ByType(fd int, fsType string) (string, error) {
	if own, ok := byType[fsType]; ok {
		return own.ask(fd)
	}
	return "", nil
}

// Format writes the 16 bytes of a UUID as blkid does.
func Format(id []byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// ask opens the file anew, since an O_PATH descriptor takes no ioctl.
func (r request) ask(pathFD int) (string, error) {
	var stat unix.Statx_t
	err := unix.Statx(pathFD, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat)
	if kind := stat.Mode & unix.S_IFMT; err != nil || kind != unix.S_IFDIR && kind != unix.S_IFREG {
		return "", err
	}
	fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(pathFD), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EACCES) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	var buffer [256]byte
	binary.NativeEndian.PutUint32(buffer[:], r.input)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), r.code, uintptr(unsafe.Pointer(&buffer)))
	if id := buffer[r.offset:][:uuidSize]; errno == 0 && !bytes.Equal(id, make([]byte, uuidSize)) {
		return Format(id), nil
	}
	return "", nil
}
