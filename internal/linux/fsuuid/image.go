package fsuuid

import (
	"encoding/hex"
	"io"
	"os"
)

// InImage returns the UUID of the ext4 or XFS filesystem in a file, in hexadecimal. It is
// empty if the file shows neither.
func InImage(path string) string {
	const xfsUUID, extMagic, extUUID = 32, 1080, 1128
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	head := make([]byte, extUUID+uuidSize)
	switch _, err := io.ReadFull(file, head); {
	case err != nil:
		return ""
	case string(head[:4]) == "XFSB":
		return hex.EncodeToString(head[xfsUUID:][:uuidSize])
	case string(head[extMagic:][:2]) == "\x53\xef":
		return hex.EncodeToString(head[extUUID:])
	default:
		return ""
	}
}
