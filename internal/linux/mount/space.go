package mount

import (
	"encoding/binary"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// Space is how full a filesystem is. Available leaves out what only root can write.
type Space struct {
	Size, Used, Available int64
	// The inodes are both zero if the filesystem has no limit on them.
	UsedInodes, FreeInodes int64
}

// SpaceOf reads an answer of statfs. It reports false if the filesystem does not count.
func SpaceOf(stat *unix.Statfs_t) (Space, bool) {
	unit := int64(stat.Frsize) //nolint:unconvert // it is narrower on some machines
	space := Space{Size: int64(stat.Blocks) * unit, Used: int64(stat.Blocks-stat.Bfree) * unit, Available: int64(stat.Bavail) * unit}
	if used, free := int64(stat.Files-stat.Ffree), int64(stat.Ffree); used >= 0 && free >= 0 {
		space.UsedInodes, space.FreeInodes = used, free
	}
	return space, space.Size > 0 && space.Used >= 0 && space.Available >= 0
}

// ErrStale is a superblock whose counts wait for its journal to be replayed.
var ErrStale = errors.New("it was not unmounted cleanly")

// SpaceIn reads how full the ext4 or XFS in an image was when it was last unmounted.
func SpaceIn(image io.ReaderAt) (Space, error) {
	head := make([]byte, 2048)
	if _, err := image.ReadAt(head, 0); err != nil {
		return Space{}, err
	}
	var space Space
	switch {
	case string(head[:4]) == "XFSB":
		space = xfsSpace(head)
	case string(head[extMagicOffset:][:2]) == "\x53\xef":
		const needsRecovery = 4
		if head[1024+0x60]&needsRecovery != 0 {
			return Space{}, ErrStale
		}
		space = ext4Space(head[1024:])
	}
	if space.Size <= 0 || space.Used < 0 || space.Available > space.Size || min(space.UsedInodes, space.FreeInodes) < 0 {
		return Space{}, errors.New("it has no superblock that makes sense")
	}
	return space, nil
}

func ext4Space(super []byte) Space {
	const (
		inodes, freeInodes, logBlockSize, incompat, overhead = 0x0, 0x10, 0x18, 0x60, 0x248
		is64Bit                                              = 0x80
	)
	field := func(at int) int64 { return int64(binary.LittleEndian.Uint32(super[at:])) }
	count := func(low, high int) int64 {
		if field(incompat)&is64Bit == 0 {
			return field(low)
		}
		return field(low) | field(high)<<32
	}
	blocks, reserved, free := count(0x4, 0x150), count(0x8, 0x154), count(0xc, 0x158)
	unit := int64(1024) << field(logBlockSize)
	reserved += min(blocks/50, 4096) // the kernel keeps these for itself
	blocks -= field(overhead)
	return Space{
		Size: blocks * unit, Used: (blocks - free) * unit, Available: max(0, free-reserved) * unit,
		UsedInodes: field(inodes) - field(freeInodes), FreeInodes: field(freeInodes),
	}
}

func xfsSpace(super []byte) Space {
	const (
		blockSize, dataBlocks, logBlocks, inodesPerBlock = 4, 8, 96, 106
		inodePercent, inodes, freeInodes, freeBlocks     = 127, 128, 136, 144
	)
	order := binary.BigEndian
	count := func(at int) int64 { return int64(order.Uint64(super[at:])) }
	unit, perBlock := int64(order.Uint32(super[blockSize:])), int64(order.Uint16(super[inodesPerBlock:]))
	blocks := count(dataBlocks) - int64(order.Uint32(super[logBlocks:]))
	free := max(0, count(freeBlocks)-min(count(dataBlocks)/20, 8192)) // the kernel keeps these for itself
	used, most := count(inodes)-count(freeInodes), count(inodes)+free*perBlock
	if percent := int64(super[inodePercent]); percent > 0 {
		most = min(most, count(dataBlocks)*percent/100*perBlock)
	}
	return Space{Size: blocks * unit, Used: (blocks - free) * unit, Available: free * unit, UsedInodes: used, FreeInodes: max(0, most-used)}
}
