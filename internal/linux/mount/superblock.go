package mount

import (
	"errors"
	"fmt"
	"io"
	"os"
)

// The filesystems that FilesystemIn knows.
const (
	Ext4 = "ext4"
	XFS  = "xfs"
)

const extMagicOffset = 1080

// FilesystemIn returns the type that the magic number of a device or image
// shows, or "". That is a hint for mounting, and never a sign that it is blank.
func FilesystemIn(file *os.File) (string, error) {
	head := make([]byte, extMagicOffset+2)
	if _, err := file.ReadAt(head, 0); err != nil && !errors.Is(err, io.EOF) {
		return "", fmt.Errorf("look for a superblock: %w", err)
	}
	switch {
	case string(head[:4]) == "XFSB":
		return XFS, nil
	case string(head[extMagicOffset:]) == "\x53\xef":
		return Ext4, nil
	default:
		return "", nil
	}
}
