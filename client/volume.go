package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-storage/belay/api"
)

// CreateVolume applies one claim, which gets back any data retained under its
// name. Unlike [Client.Apply], which lets a claim wait for its class, it fails
// with [api.CodeNotFound] if there is no such class, since a claim cannot be
// corrected. It returns what to pass to [Client.WaitReady].
func (c *Client) CreateVolume(ctx context.Context, namespace, name string, spec api.ClaimSpec) ([]api.Ref, error) {
	if spec.Class != nil && *spec.Class != "" {
		classes, err := c.Classes().List(ctx, Query{})
		if err != nil {
			return nil, err
		}
		var names []string
		for _, class := range classes.Items {
			names = append(names, class.Name)
		}
		if !slices.Contains(names, *spec.Class) {
			return nil, &api.Error{Code: api.CodeNotFound, Message: fmt.Sprintf(
				"there is no class %q; the classes are %s, and applying a StorageClass adds one", *spec.Class, strings.Join(names, ", "))}
		}
	}
	claim := api.Claim{Meta: api.Meta{Namespace: cmp.Or(namespace, api.DefaultNamespace), Name: name}, Spec: spec}
	// A claim that exists keeps what the caller has said nothing of.
	existing, err := c.Claims().List(ctx, Query{Namespace: claim.Namespace, Name: name})
	if refusal, ok := errors.AsType[*api.Error](err); err != nil && (!ok || refusal.Code != api.CodeNotFound) {
		return nil, err
	}
	for _, old := range existing.Items {
		claim.Labels, claim.Annotations = old.Labels, old.Annotations
		if len(spec.AccessModes) == 0 {
			claim.Spec.AccessModes = old.Spec.AccessModes
		}
	}
	changes, err := c.Apply(ctx, api.Objects{Claims: []api.Claim{claim}}, ApplyOptions{})
	return api.RefsOf(changes), err
}

// DestroyVolume deletes a volume with its data, and its claim. The name is that
// of the claim, of the claim that a retained volume last had, or of the volume.
// It returns what to pass to [Client.WaitGone]. Once all of that has gone, a
// repeated call fails with [api.CodeNotFound].
func (c *Client) DestroyVolume(ctx context.Context, namespace, name string) ([]api.Ref, error) {
	return volumeRequest[api.Ref](ctx, c, "destroy", namespace, name)
}

// ForgetVolume drops the records of a volume whose node, pool or driver is gone for
// good, with its claim, and touches no data. The name is as for
// [Client.DestroyVolume], or that of a deleted workload whose inline volumes wait
// for such a driver. It returns what to pass to [Client.WaitGone].
func (c *Client) ForgetVolume(ctx context.Context, namespace, name string) ([]api.Ref, error) {
	return volumeRequest[api.Ref](ctx, c, "forget", namespace, name)
}

// ReleaseVolume unmounts volumes that belong to no known workload, and deletes no
// persistent data. It returns what to pass to [Client.WaitGone].
func (c *Client) ReleaseVolume(ctx context.Context, namespace, nameOrPath string) ([]api.Ref, error) {
	return volumeRequest[api.Ref](ctx, c, "release", namespace, nameOrPath)
}

// ForceRelease lets belay unmount the CSI volumes that a deleted, moved or drained workload
// is giving up, if their driver fails to. A volume that is in use is still not released.
// It returns what to pass to [Client.WaitGone].
func (c *Client) ForceRelease(ctx context.Context, namespace, workload string) ([]api.Ref, error) {
	return volumeRequest[api.Ref](ctx, c, "force-release", namespace, workload)
}

// AcceptVolume makes the node accept a new disk for a hostPath or local volume. From then
// on the node expects the filesystem that is now at the volume's path, and at the paths
// beneath it. Give an absolute path, or the name of a volume or of its claim.
func (c *Client) AcceptVolume(ctx context.Context, namespace, nameOrPath string) ([]api.Acceptance, error) {
	return volumeRequest[api.Acceptance](ctx, c, "accept", namespace, nameOrPath)
}

func volumeRequest[T any](ctx context.Context, c *Client, action, namespace, name string) ([]T, error) {
	query := url.Values{"namespace": {namespace}, "name": {name}}
	list, err := call[api.List[T]](ctx, c, request{http.MethodPost, "volumes/" + action, query, nil})
	return list.Items, err
}

// CheckOptions says how to check a volume.
type CheckOptions struct {
	// Repair mends what the check finds, after copying the image if there is
	// room, and ends the report of the volume's lost writes.
	Repair bool
}

// CheckVolume checks the filesystem of a disk volume, and returns when that is
// done. The volume must be on the node that is asked, and not in use. The name is
// that of its claim, of the claim that it last had, or its own. Damage is a
// result, not an error.
func (c *Client) CheckVolume(ctx context.Context, namespace, name string, options CheckOptions) (api.Check, error) {
	query := url.Values{"namespace": {namespace}, "name": {name}, "repair": {strconv.FormatBool(options.Repair)}}
	return call[api.Check](ctx, c, request{http.MethodPost, "volumes/check", query, nil})
}
