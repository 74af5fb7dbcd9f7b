package csi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func connectTo(t *testing.T, config testdriver.Config) (*testdriver.Driver, *driver.Connected) {
	d := testdriver.Start(t, config)
	return d, watch(t, filepath.Dir(d.Config.Socket)).await(connected)
}

// setUp takes a new volume from nothing to published.
func setUp(t *testing.T, d *driver.Connected, v model.DriverVolume, secrets model.Secrets) driver.MountRequest {
	t.Helper()
	created, err := d.Driver.Create(t.Context(), driver.CreateRequest{Name: "data", AccessModes: []api.AccessMode{v.Access}, Secrets: secrets})
	must(t, err)
	v.Handle, v.Attributes = created.Handle, created.Attributes
	group := int64(os.Getgid())
	r := driver.MountRequest{Volume: v, StagingPath: sandbox.Dir(t), TargetPath: sandbox.Dir(t) + "/target", Group: &group, Secrets: secrets}
	r.AttachContext, err = d.Driver.Attach(t.Context(), driver.AttachRequest{Volume: v, NodeID: d.Info.NodeID, Secrets: secrets})
	must(t, err)
	must(t, d.Driver.Stage(t.Context(), r))
	must(t, d.Driver.Publish(t.Context(), r))
	return r
}

func TestVolumeGoesUpAndDownWithItsSecrets(t *testing.T) {
	secrets, required := model.Secrets{"password": "hunter2"}, map[testdriver.Method]map[string]string{}
	for _, m := range []testdriver.Method{testdriver.Create, testdriver.Attach, testdriver.Stage, testdriver.Publish, testdriver.Detach, testdriver.Delete} {
		required[m] = secrets
	}
	backend, d := connectTo(t, testdriver.Config{Secrets: required, MaxVolumes: 7})
	want := model.DriverInfo{Name: testdriver.DefaultName, Version: "1.0.0", NodeID: testdriver.DefaultNodeID, MaxVolumes: 7, Provisions: true, Attaches: true, Lists: true, Stages: true}
	if !reflect.DeepEqual(d.Info, want) {
		t.Errorf("the info is %+v", d.Info)
	}
	r := setUp(t, d, model.DriverVolume{FSType: "xfs", MountOptions: []string{"noexec"}}, secrets)
	handle := r.Volume.Handle
	must(t, os.WriteFile(r.TargetPath+"/canary", nil, 0o600))
	must(t, unix.Access(backend.VolumeDir(handle)+"/canary", unix.F_OK))
	if call := backend.Calls(testdriver.Stage)[0]; call.FSType != "xfs" || call.VolumeContext["name"] != "data" || len(call.MountFlags) != 1 {
		t.Errorf("%#v", call)
	}
	must(t, d.Driver.Unpublish(t.Context(), driver.UnmountRequest{Handle: handle, Path: r.TargetPath}))
	must(t, d.Driver.Unstage(t.Context(), driver.UnmountRequest{Handle: handle, Path: r.StagingPath}))
	must(t, d.Driver.Detach(t.Context(), driver.DetachRequest{Handle: handle, NodeID: d.Info.NodeID, Secrets: secrets}))
	must(t, d.Driver.Delete(t.Context(), driver.DeleteRequest{Handle: handle, Secrets: secrets}))
	if reason := backend.Calls(testdriver.Detach)[0].Reason; reason != "NODE_CLEANUP_SUCCEEDED" || len(backend.Volumes()) > 0 {
		t.Errorf("the reason was %s, and the volumes are %v", reason, backend.Volumes())
	}
}

func TestRequestsFollowTheCapabilities(t *testing.T) {
	for access, modes := range map[api.AccessMode]map[bool]string{
		api.ReadWriteOnce:    {false: "SINGLE_NODE_WRITER", true: "SINGLE_NODE_MULTI_WRITER"},
		api.ReadWriteOncePod: {false: "SINGLE_NODE_WRITER", true: "SINGLE_NODE_SINGLE_WRITER"},
		api.ReadOnlyMany:     {false: "MULTI_NODE_READER_ONLY"},
		api.ReadWriteMany:    {true: "MULTI_NODE_MULTI_WRITER"},
	} {
		for able, mode := range modes {
			backend, d := connectTo(t, testdriver.Config{MultiWriter: able, AttachReadOnly: able, MountGroup: able})
			r := setUp(t, d, model.DriverVolume{Access: access, ReadOnly: true}, nil)
			calls := backend.Calls()
			if slices.ContainsFunc(calls, func(c testdriver.Call) bool { return c.Mode != mode }) ||
				calls[1].ReadOnly != able || (calls[2].MountGroup != "") != able {
				t.Errorf("%s, with the capabilities %v: %#v", access, able, calls)
			}
			if err := os.WriteFile(r.TargetPath+"/file", nil, 0o600); !errors.Is(err, unix.EROFS) {
				t.Errorf("a write to a read-only volume gave %v", err)
			}
		}
	}
}

func TestTopologyIsSentOnlyToADriverThatHasOne(t *testing.T) {
	a, b := map[string]string{"zone": "a"}, map[string]string{"zone": "b"}
	request := driver.CreateRequest{Name: "data", Size: 4096, AccessModes: []api.AccessMode{api.ReadWriteOnce}, Requisite: []map[string]string{a, b}, Preferred: []map[string]string{b}}
	for _, c := range []struct {
		node map[string]string
		want []map[string]string
	}{{nil, nil}, {a, request.Preferred}} {
		_, d := connectTo(t, testdriver.Config{Topology: c.node})
		created, err := d.Driver.Create(t.Context(), request)
		if must(t, err); !reflect.DeepEqual(created.Topology, c.want) || !reflect.DeepEqual(d.Info.Topology, c.node) || created.Size != 4096 {
			t.Errorf("created %+v with %+v", created, d.Info)
		}
	}
}

func TestDetachNamesANodeAndAdmitsAFence(t *testing.T) {
	backend, d := connectTo(t, testdriver.Config{})
	request := driver.DetachRequest{Handle: setUp(t, d, model.DriverVolume{}, nil).Volume.Handle, Fenced: true}
	if err := d.Driver.Detach(t.Context(), request); driver.CodeOf(err) != driver.Rejected || len(backend.Calls(testdriver.Detach)) > 0 {
		t.Fatalf("a detach from no node gave %v, after %v", err, backend.Calls())
	}
	request.NodeID = d.Info.NodeID
	if must(t, d.Driver.Detach(t.Context(), request)); len(backend.Volumes()[0].Attached) > 0 {
		t.Error(backend.Volumes())
	}
}

func TestCreateWithoutAVolumeIDFails(t *testing.T) {
	_, d := connectTo(t, testdriver.Config{Faults: []testdriver.Fault{{Lie: true}}})
	_, err := d.Driver.Create(t.Context(), driver.CreateRequest{Name: "data", AccessModes: []api.AccessMode{api.ReadWriteOnce}})
	if err == nil || !strings.Contains(err.Error(), "no volume ID") {
		t.Error(err)
	}
}

func TestListingReadsEveryPageAndStartsAgainWhenAborted(t *testing.T) {
	backend, d := connectTo(t, testdriver.Config{PageSize: 2})
	want := map[string][]string{"idle": nil}
	backend.AddVolume("idle")
	for i := range 4 {
		handle := fmt.Sprint("v", i)
		backend.AddVolume(handle)
		backend.AddForeignAttachment(handle, "elsewhere")
		want[handle] = []string{"elsewhere"}
	}
	backend.Inject(testdriver.Fault{Method: testdriver.List, Stall: true, Times: 1})
	backend.Inject(testdriver.Fault{Method: testdriver.List, Code: codes.Aborted, Times: 1})
	done := make(chan struct{})
	go func() {
		defer close(done)
		if got, err := d.Driver.Attachments(t.Context()); !reflect.DeepEqual(got, want) {
			t.Errorf("listed %v, %v", got, err)
		}
	}()
	backend.WaitStalled(1)
	backend.Release()
	if <-done; len(backend.Calls(testdriver.List)) != 5 {
		t.Errorf("want one page, an abort and three pages: %v", backend.Calls(testdriver.List))
	}
	backend.Inject(testdriver.Fault{Method: testdriver.List, Code: codes.Aborted})
	if got, err := d.Driver.Attachments(t.Context()); err == nil {
		t.Errorf("a listing that is always aborted gave %v", got)
	}
}

func TestErrorsCarryTheirCodeAndNoSecret(t *testing.T) {
	backend, d := connectTo(t, testdriver.Config{})
	r := driver.MountRequest{
		Volume:  model.DriverVolume{Handle: "v", MountOptions: []string{"vers=3,password=swordfish"}},
		Secrets: model.Secrets{"key": "hunter\"2\n"},
	}
	for sent, want := range map[codes.Code]driver.Code{
		codes.Internal: driver.Failed, codes.Aborted: driver.Failed, codes.NotFound: driver.NotFound, codes.Unimplemented: driver.Unimplemented,
		codes.InvalidArgument: driver.Rejected, codes.OutOfRange: driver.Rejected, codes.AlreadyExists: driver.Rejected,
	} {
		backend.Inject(testdriver.Fault{Code: sent, Message: "no luck", EchoSecrets: true, Times: 1})
		err := d.Driver.Stage(t.Context(), r)
		if text := fmt.Sprint(err); driver.CodeOf(err) != want || !strings.HasPrefix(text, "NodeStageVolume: "+sent.String()+": no luck") ||
			strings.Contains(text, "hunter") || strings.Contains(text, "swordfish") || !strings.Contains(text, "vers=3") {
			t.Errorf("%v gave the code %v and %q", sent, driver.CodeOf(err), text)
		}
	}
	r.Secrets["key"] = "\xff"
	if err := d.Driver.Stage(t.Context(), r); driver.CodeOf(err) != driver.Rejected || !strings.Contains(err.Error(), `"key"`) {
		t.Errorf("a binary secret gave %v", err)
	}
}

// scripted is a controller with no Probe whose listing never ends, which the
// test driver cannot be.
type scripted struct {
	spec.UnimplementedIdentityServer
	spec.UnimplementedControllerServer
}

func serveScripted(t *testing.T, listener net.Listener) *grpc.Server {
	server, s := grpc.NewServer(), &scripted{}
	spec.RegisterIdentityServer(server, s)
	spec.RegisterControllerServer(server, s)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return server
}

func (*scripted) GetPluginInfo(context.Context, *spec.GetPluginInfoRequest) (*spec.GetPluginInfoResponse, error) {
	return &spec.GetPluginInfoResponse{Name: testdriver.DefaultName}, nil
}

func (*scripted) GetPluginCapabilities(context.Context, *spec.GetPluginCapabilitiesRequest) (*spec.GetPluginCapabilitiesResponse, error) {
	service := &spec.PluginCapability_Service{Type: spec.PluginCapability_Service_CONTROLLER_SERVICE}
	return &spec.GetPluginCapabilitiesResponse{Capabilities: []*spec.PluginCapability{{Type: &spec.PluginCapability_Service_{Service: service}}}}, nil
}

func (*scripted) ControllerGetCapabilities(context.Context, *spec.ControllerGetCapabilitiesRequest) (*spec.ControllerGetCapabilitiesResponse, error) {
	return &spec.ControllerGetCapabilitiesResponse{}, nil
}

func (*scripted) ListVolumes(context.Context, *spec.ListVolumesRequest) (*spec.ListVolumesResponse, error) {
	return &spec.ListVolumesResponse{NextToken: "again"}, nil
}

func TestListingIsRefusedUnlessItCanBeTrusted(t *testing.T) {
	dir := sandbox.Dir(t)
	listener, err := net.Listen("unix", dir+"/csi.sock")
	must(t, err)
	serveScripted(t, listener)
	d := watch(t, dir).await(connected)
	if _, err := d.Driver.Attachments(t.Context()); driver.CodeOf(err) != driver.Unimplemented {
		t.Errorf("a driver that does not list attachments gave %v", err)
	}
	if _, err := d.Driver.(client).controller.controller.list(t.Context()); err == nil {
		t.Error("a listing that repeats its token ended well")
	}
}
