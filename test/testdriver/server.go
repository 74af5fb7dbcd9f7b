package testdriver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// overlapGrace lets the news that a caller gave up arrive just after its next call.
const overlapGrace = 250 * time.Millisecond

type server struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedNodeServer
	config  Config
	backend backend
	record  *os.File
	faults  faults

	mu       sync.Mutex
	inFlight map[string][]*call
}

// call is a call in progress.
type call struct {
	Call
	secrets    map[string]string
	fault      Fault
	callerGone <-chan struct{}
	released   chan struct{}
	// stalledAs is guarded by the mutex of faults.
	stalledAs *Call
	// abandoned may be read once ended is closed.
	abandoned bool
	ended     chan struct{}
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

func (c *call) orphaned() bool {
	select {
	case <-c.callerGone:
		return true
	default:
		return false
	}
}

// late reports whether a fault has made the call outlive its caller.
func (c *call) late() bool { return c.fault.Late && c.orphaned() }

// violate fails a call that breaks a duty of the caller. A call that lands after
// its caller has gone fails too, but it was in order when it was sent.
func (c *call) violate(code codes.Code, format string, args ...any) error {
	message := fmt.Sprintf(format, args...)
	if !c.late() {
		c.Violation = message
	}
	return status.Error(code, "spec violation: "+message)
}

// serve runs the driver until its process is ended.
func serve(config Config) error {
	if err := config.check(); err != nil {
		return err
	}
	s := &server{config: config, backend: config.backend(), inFlight: map[string][]*call{}}
	s.faults.stalled = map[string]*call{}
	err := s.backend.prepare()
	for _, fault := range config.Faults {
		err = errors.Join(err, s.faults.add(fault))
	}
	if err != nil {
		return err
	}
	s.record, err = s.backend.openRecord()
	if err != nil {
		return err
	}
	rpc := grpc.NewServer(grpc.UnaryInterceptor(s.intercept))
	csi.RegisterIdentityServer(rpc, s)
	if config.Services != NodeOnly {
		csi.RegisterControllerServer(rpc, s)
	}
	if config.Services != ControllerOnly {
		csi.RegisterNodeServer(rpc, s)
		if err := s.backend.register(config.NodeID, nodeInfo{config.MaxVolumes, config.Topology}); err != nil {
			return err
		}
	}
	// The control socket comes second, so that its answer means that both listen.
	calls, err := listen(config.Socket)
	if err != nil {
		return err
	}
	orders, err := listen(config.controlSocket())
	if err != nil {
		return err
	}
	failed := make(chan error, 2)
	go func() { failed <- rpc.Serve(calls) }()
	go func() { failed <- serveControl(orders, &s.faults) }()
	return <-failed
}

// listen replaces the socket that an earlier process left.
func listen(socket string) (net.Listener, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(socket), 0o755), removeIfThere(socket)); err != nil {
		return nil, err
	}
	return atSocket(socket, net.Listen)
}

// atSocket names a socket by its directory's descriptor, to fit it in sun_path.
func atSocket[T any](socket string, open func(network, address string) (T, error)) (result T, err error) {
	dir, err := os.OpenFile(filepath.Dir(socket), unix.O_PATH, 0)
	if err != nil {
		return result, err
	}
	defer dir.Close()
	result, err = open("unix", fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(socket)))
	if err != nil {
		err = fmt.Errorf("%s: %w", socket, err)
	}
	return result, err
}

// intercept records a call, and applies the checks and faults that all share.
func (s *server) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	c := &call{callerGone: ctx.Done(), ended: make(chan struct{})}
	defer close(c.ended)
	c.Call, c.secrets = describe(Method(path.Base(info.FullMethod)), request.(proto.Message))
	c.ID, c.Start = rand.Text(), time.Now()
	if c.onNode() {
		c.Node = s.config.NodeID
	}
	if err := c.write(s.record); err != nil {
		return nil, err
	}

	var answer any
	err := s.enter(c)
	if err == nil {
		err = s.perform(ctx, c, func() (err error) {
			answer, err = handler(context.WithValue(ctx, callKey{}, c), request)
			return err
		})
	}
	s.leave(c)

	if _, coded := status.FromError(err); !coded {
		err = status.Error(codes.Internal, err.Error())
	}
	c.End, c.Code = time.Now(), status.Code(err)
	if !c.fault.EchoSecrets {
		c.Error = status.Convert(err).Message()
	}
	if err := c.write(s.record); err != nil {
		return nil, err
	}
	return answer, err
}

func (s *server) perform(ctx context.Context, c *call, work func() error) error {
	for key, want := range s.config.Secrets[c.Method] {
		if c.secrets[key] != want {
			return status.Errorf(codes.Unauthenticated, "the secret %q is missing or wrong", key)
		}
	}
	s.faults.assign(c)
	if !c.fault.After {
		if err := s.faults.strike(ctx, c); err != nil {
			return err
		}
		return work()
	}
	result := work()
	if err := s.faults.strike(ctx, c); err != nil {
		return err
	}
	return result
}

func (c *call) onNode() bool { return strings.HasPrefix(string(c.Method), "Node") }

// enter refuses a call while a caller still waits for another on that volume.
func (s *server) enter(c *call) error {
	if !c.Method.changes() {
		return nil
	}
	s.mu.Lock()
	earlier := slices.Clone(s.inFlight[c.Volume])
	s.inFlight[c.Volume] = append(s.inFlight[c.Volume], c)
	s.mu.Unlock()
	for _, other := range earlier {
		// A controller that serves another node cannot know of this node's calls.
		apart := c.onNode() != other.onNode() && c.Node != other.Node && c.Node != "" && other.Node != ""
		if !apart && other.awaited() {
			return c.violate(codes.Aborted, "%s is still in flight on this volume", other.Method)
		}
	}
	return nil
}

func (c *call) awaited() bool {
	select {
	case <-c.callerGone:
	case <-c.ended:
	case <-time.After(overlapGrace):
		return true
	}
	// gRPC ends the context of a call that was answered too.
	select {
	case <-c.ended:
		return !c.abandoned
	default:
		return false
	}
}

func (s *server) leave(c *call) {
	c.abandoned = c.orphaned()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inFlight[c.Volume] = slices.DeleteFunc(s.inFlight[c.Volume], func(other *call) bool { return other == c })
	if len(s.inFlight[c.Volume]) == 0 {
		delete(s.inFlight, c.Volume)
	}
}

func (s *server) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: s.config.Name, VendorVersion: "1.0.0"}, nil
}

func (s *server) Probe(ctx context.Context, _ *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{Ready: wrapperspb.Bool(!callOf(ctx).fault.Lie)}, nil
}

func (s *server) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	answer := &csi.GetPluginCapabilitiesResponse{Capabilities: s.expansionCapabilities()}
	for service, on := range map[csi.PluginCapability_Service_Type]bool{
		csi.PluginCapability_Service_CONTROLLER_SERVICE:               !s.config.NoController,
		csi.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS: len(s.config.Topology) > 0,
	} {
		if on {
			answer.Capabilities = append(answer.Capabilities, &csi.PluginCapability{
				Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: service}},
			})
		}
	}
	return answer, nil
}
