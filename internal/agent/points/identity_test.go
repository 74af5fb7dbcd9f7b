package points

import (
	"testing"

	"github.com/belay-storage/belay/mounts"
)

func TestDirectoriesOfOneNFSExportAreToldApart(t *testing.T) {
	nfs := func(source string) mounts.Mount {
		return mounts.Mount{Device: 70, Type: "nfs4", Root: "/", Source: source, Path: "/mnt"}
	}
	shows := showing(filesystemOf(nfs("nas:/export/db")), nil)
	for source, want := range map[string]int{"nas:/export": 0, "nas:/export/web": 0, "nas:/export/db": 1, "[::1]:/export/db/wal": 1} {
		if got := findMounts([]mounts.Namespace{{Mounts: mounts.Table{nfs(source)}}}, nil, "", shows); len(got) != want {
			t.Errorf("%s counts %d times as a use of /export/db, want %d", source, len(got), want)
		}
	}
}
