package points

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ioctlRead is the kernel's _IOR. Its direction bits differ by architecture, so
// they are taken from a request that x/sys has.
func ioctlRead(kind, number, size uintptr) uintptr {
	const directionBits = 0xe0000000
	return unix.BLKGETDISKSEQ&directionBits | size<<16 | kind<<8 | number
}

// uuidRequest is an ioctl whose answer holds a filesystem's UUID.
type uuidRequest struct {
	// fsType is empty for a request that any filesystem may answer.
	fsType string
	code   uintptr
	// input starts the buffer, and offset is where the UUID is left in it.
	input  uint32
	offset int
}

const uuidSize = 16

var uuidRequests = []uuidRequest{
	{code: ioctlRead(0x15, 0, 17), offset: 1},                           // FS_IOC_GETFSUUID, since 6.9
	{fsType: "ext4", code: ioctlRead('f', 44, 8), input: 16, offset: 8}, // EXT4_IOC_GETFSUUID, since 6.0
	{fsType: "xfs", code: ioctlRead('X', 126, 256), offset: 64},         // XFS_IOC_FSGEOMETRY
}

// readUUID returns the UUID of the filesystem that holds a file, or nothing if
// the kernel has no way to tell.
func readUUID(pathFD int, fsType string, requests []uuidRequest) (string, error) {
	stat, err := cachedStat(pathFD)
	if kind := stat.Mode & unix.S_IFMT; err != nil || kind != unix.S_IFDIR && kind != unix.S_IFREG {
		return "", err
	}
	fd, err := unix.Open(byDescriptor(pathFD), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EACCES) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	for _, request := range requests {
		if request.fsType != "" && request.fsType != fsType {
			continue
		}
		var buffer [256]byte
		binary.NativeEndian.PutUint32(buffer[:], request.input)
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request.code, uintptr(unsafe.Pointer(&buffer)))
		if id := buffer[request.offset:][:uuidSize]; errno == 0 && !bytes.Equal(id, make([]byte, uuidSize)) {
			return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]), nil
		}
	}
	return "", nil
}
