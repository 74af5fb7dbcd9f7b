package gc

import (
	"os"
	"strings"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/linux/treewalk"
	"github.com/belay-storage/belay/mounts"
)

// Declared is a directory or file of the host in which a belay root keeps data.
type Declared struct {
	Path string
	// By names the volume, workload or class, for a message.
	By string
}

// declaredIn returns, by the name of a sandbox in the open directory, why it must be kept.
// A path above the directory keeps nothing, or one workload with a hostPath of / would end
// all collection.
func declaredIn(dir int, shown string, all []Declared) (map[string]Kept, error) {
	resolved, err := os.Readlink(treewalk.ProcPath(dir))
	kept := map[string]Kept{}
	for _, declared := range all {
		if within, _ := fspath.Beneath(resolved, hostconf.Toward(declared.Path, resolved)); within != "" {
			name, _, _ := strings.Cut(within[1:], "/")
			kept[name] = keep(shown+name, InUse, mounts.Process{}, declared.By+" has its data in "+declared.Path+"; delete that first")
		}
	}
	return kept, err
}
