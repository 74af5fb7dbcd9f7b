package disk

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/mount"
)

// ext4Geometry is how an ext4 is laid out. Its figures count blocks, but for the two sizes.
type ext4Geometry struct {
	blockSize, descriptorSize int64
	blocks, first, perGroup   int64
	inodeTable                int64
	// spareDescriptors is the room that mkfs left for the descriptors of more groups.
	// With spreadDescriptors each new group brings that room with it.
	spareDescriptors  int64
	spreadDescriptors bool
}

func readExt4Geometry(from io.ReaderAt) (ext4Geometry, error) {
	const (
		start                                   = 1024
		blocksLow, blocksHigh, first, logSize   = 0x4, 0x150, 0x14, 0x18
		blocksPerGroup, inodesPerGroup          = 0x20, 0x28
		inodeSize, incompat, spare, descriptors = 0x58, 0x60, 0xce, 0xfe
		metaGroups, wide                        = 0x10, 0x80
	)
	super := make([]byte, 0x154)
	if _, err := from.ReadAt(super, start); err != nil {
		return ext4Geometry{}, err
	}
	short := func(at int) int64 { return int64(binary.LittleEndian.Uint16(super[at:])) }
	long := func(at int) int64 { return int64(binary.LittleEndian.Uint32(super[at:])) }
	g := ext4Geometry{
		blockSize: 1024 << min(long(logSize), 6), descriptorSize: 32,
		blocks: long(blocksLow), first: long(first), perGroup: long(blocksPerGroup),
		spareDescriptors: short(spare), spreadDescriptors: long(incompat)&metaGroups != 0,
	}
	if long(incompat)&wide != 0 {
		g.blocks, g.descriptorSize = g.blocks|long(blocksHigh)<<32, short(descriptors)
	}
	g.inodeTable = long(inodesPerGroup) * short(inodeSize) / g.blockSize
	if g.perGroup == 0 {
		return g, fmt.Errorf("the superblock of %s is damaged", mount.Ext4)
	}
	return g, nil
}

// descriptorBlocks is what the descriptors of a filesystem of that many blocks take.
func (g ext4Geometry) descriptorBlocks(blocks int64) int64 {
	groups := (blocks - g.first + g.perGroup - 1) / g.perGroup
	return (groups*g.descriptorSize + g.blockSize - 1) / g.blockSize
}

// blocksIn returns how many blocks the filesystem can have on a device of that size. It
// leaves out a last group that might not hold its own metadata, as the tools would.
func (g ext4Geometry) blocksIn(size int64) int64 {
	const bitmapsAndSuper, leastData = 3, 50
	page := int64(os.Getpagesize())
	blocks := size / page * page / g.blockSize
	last := (blocks - g.first) % g.perGroup
	if blocks-last >= g.blocks && last < bitmapsAndSuper+g.inodeTable+g.descriptorBlocks(blocks)+g.spareDescriptors+leastData {
		return blocks - last
	}
	return blocks
}

// movesData reports whether resize2fs must move blocks to make room for more descriptors.
func (g ext4Geometry) movesData(blocks int64) bool {
	return !g.spreadDescriptors && g.descriptorBlocks(blocks) > g.descriptorBlocks(g.blocks)+g.spareDescriptors
}

// leastXFSGroup is the fewest blocks that XFS makes a new allocation group of.
const leastXFSGroup = 64

// smallerThan reports whether the filesystem could grow on a device of that size. It
// reads the superblock, which for XFS may be older than the log.
func (f filesystem) smallerThan(size int64) (bool, error) {
	if f.kind == mount.Ext4 {
		g, err := readExt4Geometry(f.device)
		return err == nil && g.blocksIn(size) > g.blocks, err
	}
	const blockSizeAt, blocksAt = 4, 8
	super := make([]byte, 16)
	if _, err := f.device.ReadAt(super, 0); err != nil {
		return false, err
	}
	block, blocks := int64(binary.BigEndian.Uint32(super[blockSizeAt:])), int64(binary.BigEndian.Uint64(super[blocksAt:]))
	return size >= (blocks+leastXFSGroup)*block, nil
}

// xfsGeometry is the kernel's struct xfs_fsop_geom, which has one size on all machines.
type xfsGeometry struct {
	blockSize    uint32
	_            [6]uint32
	inodePercent uint32
	blocks       uint64
	_            [216]byte
}

// xfsGrowth is the kernel's struct xfs_growfs_data.
type xfsGrowth struct {
	blocks       uint64
	inodePercent uint32
}

// grow has the kernel grow a mounted filesystem to the device's size. That goes through
// the filesystem's journal, so neither a kill nor a power cut can leave it half done.
func (f filesystem) grow(top *os.File, size int64) error {
	if f.kind == mount.Ext4 {
		g, err := readExt4Geometry(f.device)
		if err != nil || g.blocksIn(size) <= g.blocks {
			return err
		}
		blocks := uint64(g.blocksIn(size))
		return ioctl(top, "grow ext4", unix.FS_IOC_SETFLAGS, 'f', 16, &blocks)
	}
	var g xfsGeometry
	if err := ioctl(top, "measure XFS", unix.FS_IOC_GETFLAGS, 'X', 126, &g); err != nil {
		return err
	}
	growth := xfsGrowth{blocks: uint64(size) / uint64(g.blockSize), inodePercent: g.inodePercent}
	if growth.blocks < g.blocks+leastXFSGroup {
		return nil
	}
	return ioctl(top, "grow XFS", unix.FS_IOC_SETFLAGS, 'X', 110, &growth)
}

// ioctl makes a request that package unix has no name for. Machines differ in the bits
// that say whether it reads or writes, so those are taken from a request like it.
func ioctl[T any](file *os.File, doing string, like, group, number uintptr, argument *T) error {
	const directionBits, sizeShift, groupShift = 7 << 29, 16, 8
	request := like&directionBits | unsafe.Sizeof(*argument)<<sizeShift | group<<groupShift | number
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), request, uintptr(unsafe.Pointer(argument))); errno != 0 {
		return fmt.Errorf("%s: %w", doing, errno)
	}
	return nil
}
