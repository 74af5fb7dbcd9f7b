package quota

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const btrfsIoctl = 0x94

// subvolume limits a directory that is a subvolume of btrfs.
type subvolume struct{}

func (subvolume) make(parent *os.File, name string) error {
	const subvolumeCreate = 14
	var arguments struct {
		_    int64
		name [4088]byte
	}
	copy(arguments.name[:], name)
	return ioctl(parent, writes, btrfsIoctl, subvolumeCreate, &arguments)
}

func (subvolume) hasOwn(_, dir *os.File) (bool, error) {
	const topInode = 256 // of every subvolume
	var stat unix.Stat_t
	err := unix.Fstat(int(dir.Fd()), &stat)
	return stat.Ino == topInode, err
}

func (subvolume) giveOwn(*os.File) error { return ErrPlain }

func (subvolume) limit(dir *os.File, size int64) error {
	const qgroupLimit, maxReferenced = 43, 1
	// Group zero stands for that of the subvolume.
	arguments := struct {
		_, flags, referenced uint64
		_                    [3]uint64
	}{flags: maxReferenced, referenced: uint64(size)}
	err := ioctl(dir, reads, btrfsIoctl, qgroupLimit, &arguments)
	if errors.Is(err, unix.ENOTCONN) {
		return fmt.Errorf("%w while its quotas are off: run `btrfs quota enable` on it", ErrUnavailable)
	}
	return err
}
