package points

import (
	"os"
	"testing"

	"github.com/belay-storage/belay/test/sandbox"
)

// A rename raises no mount event, so the index still has the old roots.
func TestFreeSeesUsersOfAVolumeWhoseDirectoryWasRenamed(t *testing.T) {
	f := setUp(t)
	disk := f.tmpfs(sandbox.Dir(t))
	f.bind(f.mkdir(disk+"/pool/volume"), f.staging)
	stray := f.bind(f.staging, sandbox.Dir(t))
	f.wantBusy(f.isFree(f.loosen(staging), true), stray)

	must(t, os.Rename(disk+"/pool", disk+"/renamed"))
	f.wantBusy(f.isFree(f.loosen(staging), true), stray)
}

func TestFreeSeesARenamedBindInsideAnotherVolume(t *testing.T) {
	f := setUp(t)
	disk := f.tmpfs(sandbox.Dir(t))
	f.bind(f.mkdir(disk+"/volume"), f.staging)
	stray := f.bind(f.mkdir(disk+"/outside"), f.tmpfs(f.prepare(other))+"/nested")
	must(t, f.isFree(f.loosen(staging), true))

	must(t, os.Rename(disk+"/outside", disk+"/volume/inside"))
	f.wantBusy(f.isFree(f.loosen(staging), true), stray)
}
