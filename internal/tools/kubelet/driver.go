package kubelet

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
)

// These are variables so that tests need not wait for them.
var (
	handshakeTimeout = 10 * time.Second
	callTimeout      = 2 * time.Minute
)

// drivers reaches the CSI drivers that are registered with a kubelet.
type drivers struct {
	root      string
	endpoints map[string]string
	byName    map[string]*nodeService
}

type nodeService struct {
	conn   *grpc.ClientConn
	stages bool
	// err is set once the driver has not answered, so that the run does not wait for it again.
	err error
}

func dialGRPC(path string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return dialUnix(path) }))
}

func (d *drivers) close() {
	for _, service := range d.byName {
		if service.conn != nil {
			_ = service.conn.Close()
		}
	}
}

func (d *drivers) find(ctx context.Context, name string) (*nodeService, error) {
	if d.byName == nil {
		d.byName, d.endpoints = map[string]*nodeService{}, registered(ctx, d.root+"/plugins_registry")
	}
	if d.byName[name] == nil {
		// A registrar exits when kubelet does; most drivers are at this path.
		path := cmp.Or(d.endpoints[name], d.root+"/plugins/"+name+"/csi.sock")
		service := &nodeService{}
		if err := service.handshake(ctx, name, path); err != nil {
			service.err = fmt.Errorf("driver %s does not answer at %s (%w); start it, and run again", name, path, err)
		}
		d.byName[name] = service
	}
	return d.byName[name], d.byName[name].err
}

// registered returns the socket of each driver, by name.
func registered(ctx context.Context, dir string) map[string]string {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	entries, _ := os.ReadDir(dir) // then no driver is registered
	endpoints := map[string]string{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, entry := range entries {
		asking.Go(func() {
			const kind, name, endpoint = 1, 2, 3
			if info := pluginInfo(ctx, dir+"/"+entry.Name()); info[kind] == "CSIPlugin" {
				mu.Lock()
				defer mu.Unlock()
				endpoints[info[name]] = cmp.Or(strings.TrimPrefix(info[endpoint], "unix://"), dir+"/"+entry.Name())
			}
		})
	}
	asking.Wait()
	return endpoints
}

// pluginInfo returns the fields of kubelet's PluginInfo by number. They are all
// strings, which is too little to link k8s.io/kubelet for.
func pluginInfo(ctx context.Context, socket string) map[protowire.Number]string {
	conn, err := dialGRPC(socket)
	if err != nil {
		return nil
	}
	defer conn.Close()
	var answer emptypb.Empty
	if conn.Invoke(ctx, "/pluginregistration.Registration/GetInfo", &emptypb.Empty{}, &answer) != nil {
		return nil
	}
	fields := map[protowire.Number]string{}
	for rest := answer.ProtoReflect().GetUnknown(); len(rest) > 0; {
		number, kind, length := protowire.ConsumeField(rest)
		if length < 0 {
			return nil
		}
		if kind == protowire.BytesType {
			fields[number], _ = protowire.ConsumeString(rest[protowire.SizeTag(number):])
		}
		rest = rest[length:]
	}
	return fields
}

func (n *nodeService) handshake(ctx context.Context, name, path string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	n.conn, err = dialGRPC(path)
	if err != nil {
		return err
	}
	info, err := csi.NewIdentityClient(n.conn).GetPluginInfo(ctx, &csi.GetPluginInfoRequest{})
	if err != nil {
		return quoted(err)
	}
	if info.GetName() != name {
		return fmt.Errorf("the driver there is %.80q", info.GetName())
	}
	answer, err := csi.NewNodeClient(n.conn).NodeGetCapabilities(ctx, &csi.NodeGetCapabilitiesRequest{})
	n.stages = slices.ContainsFunc(answer.GetCapabilities(), func(c *csi.NodeServiceCapability) bool {
		return c.GetRpc().GetType() == csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME
	})
	return quoted(err)
}

// undo unpublishes or unstages. NOT_FOUND passes, since the next look decides by
// the mount table whether the volume has gone.
func (n *nodeService) undo(ctx context.Context, what verb, v volume, path string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if node := csi.NewNodeClient(n.conn); what == unpublish {
		_, err = node.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: v.handle, TargetPath: path})
	} else if n.stages {
		_, err = node.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: v.handle, StagingTargetPath: path})
	}
	switch status.Code(err) {
	case codes.NotFound:
		return nil
	case codes.DeadlineExceeded:
		n.err = fmt.Errorf("driver %s did not answer in %s; see its log", v.driver, callTimeout)
		return n.err
	default:
		return quoted(err)
	}
}

// quoted keeps a driver's text from forging lines or steering a terminal.
func quoted(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %.500q", status.Code(err), status.Convert(err).Message())
}
