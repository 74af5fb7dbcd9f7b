package catalog_test

import (
	"context"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/test/sandbox"
)

func fakeMountNFS(t *testing.T, n *node, script string) {
	must(t, os.WriteFile(n.host+"/mount.nfs", []byte("#!/bin/sh\n"+script), 0o755))
	t.Setenv("PATH", n.host+":"+os.Getenv("PATH"))
}

func TestNFSRequestReachesMountAsPlainArguments(t *testing.T) {
	n := newNode(t)
	fakeMountNFS(t, n, `printf '%s\n' "$@" >`+n.host+"/args")
	r := n.request(builtin.NFS, builtin.AttrServer, "::1", builtin.AttrPath, "/a b;c")
	r.ReadOnly, r.Volume.MountOptions = true, []string{"vers=4.2,rw", `context="u:r:t:s0:c1,c2"`}
	must(t, n.publish(r))
	want := "[::1]:/a b;c\n" + r.TargetPath + "\n-n\n-o\n" + `retry=0,nosuid,nodev,vers=4.2,rw,context="u:r:t:s0:c1,c2",ro` + "\n"
	n.wantFile(n.host+"/args", want)

	r.Volume.MountOptions = []string{"hard,bg"}
	wantError(t, n.publish(r), driver.Rejected, "bg")
	wantError(t, n.publish(n.request(builtin.NFS, builtin.AttrServer, "-o", builtin.AttrPath, "/")), driver.Rejected, "host name")
	wantError(t, n.publish(n.request(builtin.NFS, builtin.AttrServer, "localhost", builtin.AttrPath, "x")), driver.Rejected, "absolute")
	n.wantFile(n.host+"/args", want)
}

func TestMountProgramEndsWithItsCall(t *testing.T) {
	n := newNode(t)
	fakeMountNFS(t, n, "echo $$ >"+n.host+"/pid; exec sleep 600")
	r := n.request(builtin.NFS, builtin.AttrServer, "localhost", builtin.AttrPath, "/")
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- n.drivers[builtin.NFS].Publish(ctx, r) }()
	var pid int
	sandbox.Eventually(t, func() (err error) {
		text, _ := os.ReadFile(n.host + "/pid")
		pid, err = strconv.Atoi(strings.TrimSpace(string(text)))
		return err
	})
	cancel()
	wantErrno(t, <-done, context.Canceled)
	wantErrno(t, unix.Kill(pid, 0), unix.ESRCH)
}
