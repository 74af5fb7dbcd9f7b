package loop

import (
	"os"
	"path/filepath"
	"strings"
)

// Files maps the path of each attached device to the kernel's name for the file
// behind it. It opens no device, and so waits on no filesystem.
func Files() map[string]string {
	files := map[string]string{}
	names, _ := filepath.Glob("/sys/block/loop*/loop/backing_file") // the pattern is well formed
	for _, name := range names {
		if file, err := os.ReadFile(name); err == nil {
			files["/dev/"+strings.Split(name, "/")[3]] = strings.TrimSuffix(string(file), "\n")
		}
	}
	return files
}

// Deleted ends the kernel's name for a file that has been removed.
const Deleted = " (deleted)"

// File is one entry of Files, and empty for a device that is not attached.
func File(device string) string {
	file, _ := os.ReadFile(attribute(device, "loop/backing_file"))
	return strings.TrimSuffix(string(file), "\n")
}

func attribute(device, name string) string {
	return filepath.Join("/sys/block", filepath.Base(device), name)
}
