package testdriver_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"github.com/rogpeppe/go-internal/testscript"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestMain(m *testing.M) {
	// A script's commands are in the sandbox already, but lack the variable that says so.
	if filepath.Base(os.Args[0]) != "testdriver" {
		sandbox.Enter()
	}
	testscript.Main(m, map[string]func(){"testdriver": testdriver.Main})
}

// caller makes bare CSI calls for one volume on one node.
type caller struct {
	*testdriver.Driver
	ctx                     context.Context
	controller              csi.ControllerClient
	node                    csi.NodeClient
	handle, staging, target string
	nodeID                  string
	capability              *csi.VolumeCapability
	readOnly                bool
	reason                  csi.ControllerUnpublishVolumeRequest_Reason
	parameters, attributes  map[string]string
	attachment, secrets     map[string]string
}

type step func(*caller) error

var (
	create, attach, stage, publish       step = (*caller).create, (*caller).attach, (*caller).stage, (*caller).publish
	unpublish, unstage, detach, deleteIt step = (*caller).unpublish, (*caller).unstage, (*caller).detach, (*caller).delete
)

func start(tb testing.TB, config testdriver.Config) *caller {
	tb.Helper()
	d, dir := testdriver.Start(tb, config), sandbox.Dir(tb)
	c := &caller{
		Driver: d, ctx: tb.Context(), nodeID: d.Config.NodeID, handle: testdriver.HandleFor("data"),
		staging: sandbox.Dir(tb), target: filepath.Join(dir, "target"),
		capability: &csi.VolumeCapability{
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
			AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		},
	}
	c.connect(tb)
	return c
}

func (c *caller) connect(tb testing.TB) {
	conn, err := grpc.NewClient("unix://"+c.Config.Socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(tb, err)
	tb.Cleanup(func() { conn.Close() })
	c.controller, c.node = csi.NewControllerClient(conn), csi.NewNodeClient(conn)
}

func (c *caller) do(tb testing.TB, steps ...step) {
	tb.Helper()
	for i, s := range steps {
		if err := s(c); err != nil {
			tb.Fatalf("step %d: %v", i, err)
		}
	}
}

func (c *caller) create() error {
	_, err := c.controller.CreateVolume(c.ctx, &csi.CreateVolumeRequest{
		Name: "data", VolumeCapabilities: []*csi.VolumeCapability{c.capability}, Parameters: c.parameters,
	})
	return err
}

func (c *caller) attach() error {
	answer, err := c.controller.ControllerPublishVolume(c.ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: c.handle, NodeId: c.nodeID, VolumeCapability: c.capability,
	})
	c.attachment = answer.GetPublishContext()
	return err
}

func (c *caller) stage() error {
	_, err := c.node.NodeStageVolume(c.ctx, &csi.NodeStageVolumeRequest{
		VolumeId: c.handle, StagingTargetPath: c.staging, VolumeCapability: c.capability, PublishContext: c.attachment, Secrets: c.secrets,
	})
	return err
}

func (c *caller) publish() error {
	_, err := c.node.NodePublishVolume(c.ctx, &csi.NodePublishVolumeRequest{
		VolumeId: c.handle, StagingTargetPath: c.staging, TargetPath: c.target, VolumeCapability: c.capability,
		PublishContext: c.attachment, VolumeContext: c.attributes, Readonly: c.readOnly,
	})
	return err
}

func (c *caller) unpublish() error {
	_, err := c.node.NodeUnpublishVolume(c.ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: c.handle, TargetPath: c.target})
	return err
}

func (c *caller) unstage() error {
	_, err := c.node.NodeUnstageVolume(c.ctx, &csi.NodeUnstageVolumeRequest{VolumeId: c.handle, StagingTargetPath: c.staging})
	return err
}

func (c *caller) detach() error {
	_, err := c.controller.ControllerUnpublishVolume(c.ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: c.handle, NodeId: c.nodeID, Reason: c.reason})
	return err
}

func (c *caller) delete() error {
	_, err := c.controller.DeleteVolume(c.ctx, &csi.DeleteVolumeRequest{VolumeId: c.handle})
	return err
}

// inBackground starts a step, and returns its result and the way to give up on it.
func (c caller) inBackground(s step) (result <-chan error, giveUp context.CancelFunc) {
	c.ctx, giveUp = context.WithCancel(c.ctx)
	done := make(chan error, 1)
	go func() { done <- s(&c) }()
	return done, giveUp
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantCode(t *testing.T, err error, code codes.Code) {
	t.Helper()
	if status.Code(err) != code {
		t.Fatalf("got %v, want %v", err, code)
	}
}

func wantMounts(t *testing.T, dir string, want int) {
	t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if must(t, err); len(mounts) != want {
		t.Fatalf("%d mounts at or below %s, want %d", len(mounts), dir, want)
	}
}

func writeCanary(dir string) error {
	return os.WriteFile(filepath.Join(dir, "canary"), []byte("alive"), 0o644)
}

func hasCanary(dir string) bool {
	data, _ := os.ReadFile(filepath.Join(dir, "canary"))
	return string(data) == "alive"
}
