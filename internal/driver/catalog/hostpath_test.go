package catalog_test

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
)

func TestHostMountsAppearAndOutliveTheTarget(t *testing.T) {
	n := newNode(t)
	n.tmpfs(n.host + "/a/hidden")
	n.tmpfs(n.host + "/a")
	n.tmpfs(n.host + "/a/deep")
	r := n.request(builtin.HostPath, builtin.AttrPath, n.host, builtin.AttrPropagation, "HostToContainer")
	must(t, n.publish(r))
	n.tmpfs(n.host + "/later")
	n.tmpfs(r.TargetPath + "/own")
	n.wantMissing(n.host + "/own/canary")
	for _, dir := range []string{"/a", "/a/deep", "/later"} {
		n.wantFile(r.TargetPath+dir+"/canary", "alive")
	}

	must(t, n.unpublish(r))
	n.wantMounts(r.TargetPath, 0)
	for _, dir := range []string{"", "/a", "/a/deep", "/later"} {
		n.mountAt(n.host + dir)
	}
}

func TestNothingBeneathAReadOnlyHostPathIsWritable(t *testing.T) {
	n := newNode(t)
	n.tmpfs(n.host + "/sub")
	r := n.request(builtin.Local, builtin.AttrPath, n.host)
	r.ReadOnly = true
	must(t, n.publish(r))
	n.tmpfs(n.host + "/later")
	for _, dir := range []string{"", "/sub", "/later"} {
		n.wantReadOnly(r.TargetPath + dir)
		n.write(n.host+dir+"/new", "the host still can")
	}
	n.wantOptions(r.TargetPath+"/sub", "nosuid", "noatime")
}

func TestReadOnlyKeepsFlagsThatAUserNamespaceHasLocked(t *testing.T) {
	n := newNode(t)
	r := n.request(builtin.HostPath, builtin.AttrPath, "/dev/null", builtin.AttrType, "CharDevice")
	r.ReadOnly = true
	must(t, n.publish(r))
	n.wantOptions(r.TargetPath, "ro")
	must(t, n.unpublish(r))
}

func TestHostPathThatCanBePublishedCanBeUnpublished(t *testing.T) {
	n := newNode(t)
	r := n.request(builtin.HostPath, builtin.AttrPath, "/dev")
	if err := n.publish(r); err != nil {
		wantError(t, err, driver.Failed, "user namespace")
	}
	must(t, n.unpublish(r))
	n.wantMounts(r.TargetPath, 0)
}

func TestHostPathTypes(t *testing.T) {
	n := newNode(t)
	must(t, unix.Mknod(n.host+"/socket", unix.S_IFSOCK|0o600, 0))
	must(t, os.Symlink("canary", n.host+"/link"))
	for _, c := range []struct{ path, pathType, refusal string }{
		{"", "Directory", ""},
		{"canary", "", ""},
		{"link", "File", ""},
		{"socket", "Socket", ""},
		{"made/dir", "DirectoryOrCreate", ""},
		{"made/file", "FileOrCreate", ""},
		{"canary", "FileOrCreate", ""},
		{"canary", "DirectoryOrCreate", "is a file"},
		{"", "File", "is a directory"},
		{"socket", "BlockDevice", "is a socket"},
		{"missing", "", "does not exist"},
		{"missing", "Directory", "does not exist"},
		{"missing/file", "FileOrCreate", "no such file"},
	} {
		path := filepath.Join(n.host, c.path)
		r := n.request(builtin.HostPath, builtin.AttrPath, path, builtin.AttrType, c.pathType)
		if c.refusal != "" {
			code := driver.Failed
			if c.refusal == "does not exist" {
				code = driver.Busy // its disk may come
			}
			wantError(t, n.publish(r), code, c.refusal)
			n.wantMissing(r.TargetPath)
			continue
		}
		must(t, n.publish(r))
		source, _ := os.Stat(path)
		if target, _ := os.Stat(r.TargetPath); !os.SameFile(source, target) {
			t.Errorf("%+v: the target is another file", c)
		}
		must(t, n.unpublish(r))
	}
	n.wantMissing(n.host + "/missing")
	n.wantFile(n.host+"/canary", "alive")
	wantError(t, n.publish(n.request(builtin.Local, builtin.AttrPath, n.host+"/canary")), driver.Failed, "is a file")
	wantError(t, n.publish(n.request(builtin.HostPath, builtin.AttrPath, "relative")), driver.Rejected, "not absolute")
	wantError(t, n.publish(n.request(builtin.HostPath, builtin.AttrPath, n.host, builtin.AttrType, "Dir")), driver.Rejected, "not a hostPath type")
}

func TestHostPathThatLeadsToBelaysMountsIsRefused(t *testing.T) {
	n := newNode(t)
	must(t, os.Symlink(n.root, n.host+"/link"))
	for _, path := range []string{"/", filepath.Dir(n.root), n.root, n.root + "/workloads", filepath.Dir(n.twin), n.host + "/link"} {
		r := n.request(builtin.HostPath, builtin.AttrPath, path)
		wantError(t, n.publish(r), driver.Rejected, "overlaps belay's root")
		n.wantMounts(r.TargetPath, 0)
	}
	must(t, n.publish(n.request(builtin.HostPath, builtin.AttrPath, n.mkdir(n.root+"-neighbour"))))
}
