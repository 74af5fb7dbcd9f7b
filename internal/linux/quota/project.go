package quota

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// project limits a directory whose files all inherit its project ID.
type project struct {
	// advice says how to turn project quotas on.
	advice string
}

// The commands of quotactl.
const (
	getState = 'X'<<8 + 8
	getQuota = 0x800007
	setQuota = 0x800008
)

// usage is the kernel's if_dqblk. Its limits count kibibytes.
type usage struct {
	hardLimit, softLimit, _ uint64
	_, _, inodes, _, _      uint64
	valid, _                uint32
}

func quotactl[T any](file *os.File, command uintptr, id uint32, argument *T) error {
	const ofProjects = 2
	_, _, errno := unix.Syscall6(unix.SYS_QUOTACTL_FD, file.Fd(), command<<8|ofProjects, uintptr(id), uintptr(unsafe.Pointer(argument)), 0, 0)
	if errno != 0 {
		return os.NewSyscallError("quotactl_fd", errno)
	}
	return nil
}

// attributes is the kernel's fsxattr.
type attributes struct {
	flags, _, _, project uint32
	_                    [3]uint32
}

const getAttributes, setAttributes = 31, 32

func attributesOf(file *os.File) (attributes, error) {
	var found attributes
	err := ioctl(file, reads, 'X', getAttributes, &found)
	return found, err
}

// checkEnforced tells a filesystem that enforces project quotas from one that only counts.
func (p project) checkEnforced(file *os.File) error {
	const enforcesProjects = 1 << 5
	state := struct {
		version, _ uint8
		flags      uint16
		_          [156]byte
	}{version: 1}
	err := quotactl(file, getState, 0, &state)
	if errors.Is(err, unix.EPERM) {
		return err
	}
	if err != nil || state.flags&enforcesProjects == 0 {
		return fmt.Errorf("%w while its project quotas are off (they need Linux 5.14): %s", ErrUnavailable, p.advice)
	}
	return nil
}

func (p project) make(parent *os.File, name string) error {
	if err := p.checkEnforced(parent); err != nil {
		return err
	}
	return os.NewSyscallError("mkdir", unix.Mkdirat(int(parent.Fd()), name, 0o700))
}

func (project) hasOwn(parent, dir *os.File) (bool, error) {
	above, aboveErr := attributesOf(parent)
	own, ownErr := attributesOf(dir)
	return own.project != 0 && own.project != above.project, errors.Join(aboveErr, ownErr)
}

func (project) giveOwn(dir *os.File) error {
	const inherit = 0x200
	own, err := attributesOf(dir)
	if err != nil {
		return err
	}
	own.flags |= inherit
	own.project, err = unusedProject(dir)
	if err != nil {
		return err
	}
	return ioctl(dir, writes, 'X', setAttributes, &own)
}

// unusedProject keeps far above the IDs that people and other programs count up to.
func unusedProject(dir *os.File) (uint32, error) {
	const first = 1 << 30
	for {
		id := first + rand.Uint32N(first)
		var found usage
		switch err := quotactl(dir, getQuota, id, &found); {
		case err != nil && !errors.Is(err, unix.ENOENT):
			return 0, err
		case found.inodes == 0 && found.hardLimit == 0 && found.softLimit == 0:
			return id, nil
		}
	}
}

func (project) limit(dir *os.File, size int64) error {
	const blockLimits = 1
	own, err := attributesOf(dir)
	if err != nil {
		return err
	}
	return quotactl(dir, setQuota, own.project, &usage{hardLimit: uint64(size-1)/1024 + 1, valid: blockLimits})
}
