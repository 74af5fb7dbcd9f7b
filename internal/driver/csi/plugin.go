package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/scrub"
)

const handshakeTimeout = 30 * time.Second

var validName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,61}[a-zA-Z0-9])?$`)

// plugin is what one socket offers. It does not change after the handshake.
type plugin struct {
	path, name, version string
	services            map[spec.PluginCapability_Service_Type]bool
	// offline is set if the driver grows only volumes that no node has.
	offline bool
	// A service is nil unless this socket answers for it.
	node       *nodeService
	controller *controllerService
}

type nodeService struct {
	spec.NodeClient
	can  map[spec.NodeServiceCapability_RPC_Type]bool
	info *spec.NodeGetInfoResponse
}

type controllerService struct {
	spec.ControllerClient
	can map[spec.ControllerServiceCapability_RPC_Type]bool
}

// handshake asks a socket what it is. On failure the plugin holds what was
// learned so far.
func handshake(ctx context.Context, path string, conn *grpc.ClientConn) (*plugin, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	p := &plugin{path: path}
	if err := p.askIdentity(ctx, spec.NewIdentityClient(conn)); err != nil {
		return p, err
	}
	// Drivers that are deployed in two halves give the same plugin capabilities on
	// both sockets, so only UNIMPLEMENTED tells which half this is.
	if p.services[spec.PluginCapability_Service_CONTROLLER_SERVICE] {
		if err := p.askController(ctx, spec.NewControllerClient(conn)); err != nil && !lacks(err) {
			return p, err
		}
	}
	if err := p.askNode(ctx, spec.NewNodeClient(conn)); err != nil && !lacks(err) {
		return p, err
	}
	if p.node == nil && p.controller == nil {
		return p, errors.New("it has neither a controller service nor a node service with a node ID; check the driver's flags")
	}
	return p, nil
}

func lacks(err error) bool { return driver.CodeOf(err) == driver.Unimplemented }

func (p *plugin) askIdentity(ctx context.Context, identity spec.IdentityClient) error {
	info, err := identity.GetPluginInfo(ctx, &spec.GetPluginInfoRequest{})
	if err != nil {
		return failure("GetPluginInfo", err, nil, nil)
	}
	if !validName.MatchString(info.GetName()) {
		return fmt.Errorf("the driver's name %.80q is not valid: CSI allows up to 63 letters, digits, dots and dashes, with a letter or digit at each end", info.GetName())
	}
	if _, taken := builtin.Lookup(info.GetName()); taken {
		return fmt.Errorf("the name %q belongs to a built-in driver; start this one under another name", info.GetName())
	}
	p.name, p.version = info.GetName(), shorten(scrub.Printable(info.GetVendorVersion()))

	probe, err := identity.Probe(ctx, &spec.ProbeRequest{})
	if err := failure("Probe", err, nil, nil); err != nil && !lacks(err) {
		return err
	}
	if ready := probe.GetReady(); ready != nil && !ready.GetValue() {
		return errors.New("the driver is not ready yet")
	}

	answer, err := identity.GetPluginCapabilities(ctx, &spec.GetPluginCapabilitiesRequest{})
	p.services = map[spec.PluginCapability_Service_Type]bool{}
	for _, capability := range answer.GetCapabilities() {
		p.services[capability.GetService().GetType()] = true
		p.offline = p.offline || capability.GetVolumeExpansion().GetType() == spec.PluginCapability_VolumeExpansion_OFFLINE
	}
	return failure("GetPluginCapabilities", err, nil, nil)
}

func (p *plugin) askController(ctx context.Context, controller spec.ControllerClient) error {
	answer, err := controller.ControllerGetCapabilities(ctx, &spec.ControllerGetCapabilitiesRequest{})
	if err != nil {
		return failure("ControllerGetCapabilities", err, nil, nil)
	}
	p.controller = &controllerService{controller, map[spec.ControllerServiceCapability_RPC_Type]bool{}}
	for _, capability := range answer.GetCapabilities() {
		p.controller.can[capability.GetRpc().GetType()] = true
	}
	return nil
}

func (p *plugin) askNode(ctx context.Context, node spec.NodeClient) error {
	answer, err := node.NodeGetCapabilities(ctx, &spec.NodeGetCapabilitiesRequest{})
	if err != nil {
		return failure("NodeGetCapabilities", err, nil, nil)
	}
	info, err := node.NodeGetInfo(ctx, &spec.NodeGetInfoRequest{})
	// A controller that was started without a node ID may serve these calls all the same.
	if err != nil || info.GetNodeId() == "" {
		return failure("NodeGetInfo", err, nil, nil)
	}
	p.node = &nodeService{node, map[spec.NodeServiceCapability_RPC_Type]bool{}, info}
	for _, capability := range answer.GetCapabilities() {
		p.node.can[capability.GetRpc().GetType()] = true
	}
	return nil
}

func (p *plugin) hasTopology() bool {
	return p.services[spec.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS]
}

// client is a driver, made of the sockets that offer its services. They may be
// the same socket, and one may be nil.
type client struct{ node, controller *plugin }

func (c client) info() model.DriverInfo {
	either := cmp.Or(c.node, c.controller)
	info := model.DriverInfo{Name: either.name, Version: either.version}
	if c.node != nil {
		node := c.node.node
		info.NodeID = node.info.GetNodeId()
		info.MaxVolumes = max(node.info.GetMaxVolumesPerNode(), 0)
		info.Stages = node.can[spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME]
		info.MountGroup = node.can[spec.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP]
		info.ExpandsOnNode = node.can[spec.NodeServiceCapability_RPC_EXPAND_VOLUME]
		if c.node.hasTopology() {
			info.Topology = node.info.GetAccessibleTopology().GetSegments()
		}
	}
	if c.controller == nil {
		info.NeedsController = either.services[spec.PluginCapability_Service_CONTROLLER_SERVICE]
		return info
	}
	can := c.controller.controller.can
	info.Provisions = can[spec.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME]
	info.Attaches = can[spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME]
	info.Expands = can[spec.ControllerServiceCapability_RPC_EXPAND_VOLUME]
	info.ExpandsOffline = info.Expands && c.controller.offline
	info.Lists = can[spec.ControllerServiceCapability_RPC_LIST_VOLUMES] &&
		can[spec.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES]
	return info
}

// absent is the error for a service that no socket offers. Its code is not Unimplemented,
// since the driver's other socket may yet appear.
func (c client) absent(method, service string) error {
	return &driver.Error{Message: fmt.Sprintf("%s: no socket here offers the %s service of %s; start that part of the driver",
		method, service, cmp.Or(c.node, c.controller).name)}
}
