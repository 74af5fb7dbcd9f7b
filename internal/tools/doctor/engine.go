package doctor

import (
	"context"
	"slices"

	"github.com/belay-storage/belay/mounts"
)

// EngineWithVolume returns the container engine that has a local volume of that
// name, or "" if it finds none.
func EngineWithVolume(ctx context.Context, name string) (string, error) {
	scan, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		return "", err
	}
	locals := (&exam{scan: scan}).localVolumes()
	if i := slices.IndexFunc(locals, func(local localVolume) bool { return local.name == name }); i >= 0 {
		return locals[i].engine, nil
	}
	return "", nil
}
