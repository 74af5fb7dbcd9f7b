package kubelet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

const (
	requestTimeout = 15 * time.Second
	pageSize       = "500"
)

// client reads from an API server. It has no way to write.
type client struct {
	base *url.URL
	http *http.Client
}

func (c *client) close() { utilnet.CloseIdleConnectionsFor(c.http.Transport) }

// refusal is the API server's answer to a request that it did not serve.
type refusal struct {
	Kind, Message string
	Code          int
}

func (r *refusal) Error() string {
	return fmt.Sprintf("the API server answered %d %.300q", r.Code, r.Message)
}

// refusedWith reports whether the API server itself answered with that code. A proxy's 404
// does not count.
func refusedWith(err error, code int) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && r.Code == code && r.Kind == "Status"
}

func isNotFound(err error) bool  { return refusedWith(err, http.StatusNotFound) }
func isForbidden(err error) bool { return refusedWith(err, http.StatusForbidden) }

func get[T any](ctx context.Context, c *client, path string, query url.Values) (object T, err error) {
	address := c.base.JoinPath(path)
	address.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return object, err
	}
	request.Header.Set("Accept", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return object, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		err = json.NewDecoder(response.Body).Decode(&object)
	} else {
		r := &refusal{Message: http.StatusText(response.StatusCode)}
		_ = json.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(r) // the code is enough
		r.Code, err = response.StatusCode, r
	}
	if err != nil {
		return object, fmt.Errorf("get %s: %w", path, err)
	}
	return object, nil
}

// list returns every page or none. Unless the query has a resourceVersion, the
// API server answers with the latest state.
func list[T any](ctx context.Context, c *client, path, kind string, query url.Values) ([]T, error) {
	type page struct {
		Kind     string
		Metadata struct{ Continue string }
		Items    []T
	}
	var items []T
	query.Set("limit", pageSize)
	for {
		p, err := get[page](ctx, c, path, query)
		switch {
		case err != nil:
			return nil, err
		case p.Kind != kind+"List":
			return nil, fmt.Errorf("get %s: the answer is not a %sList", path, kind)
		case p.Metadata.Continue == "":
			return append(items, p.Items...), nil
		case p.Metadata.Continue == query.Get("continue"):
			return nil, fmt.Errorf("get %s: the list does not end", path)
		}
		items = append(items, p.Items...)
		query.Del("resourceVersion")
		query.Set("continue", p.Metadata.Continue)
	}
}

// The objects, as far as they are read.
type (
	metadata struct {
		Name, Namespace, UID                 string
		Annotations                          map[string]string
		CreationTimestamp, DeletionTimestamp time.Time
	}
	apiPod struct {
		Metadata metadata
		Spec     struct {
			NodeName string
			Volumes  []struct {
				inTree
				Name                  string
				PersistentVolumeClaim *struct{ ClaimName string }
				Ephemeral             *struct{}
			}
		}
		Status struct{ Phase string }
	}
	apiClaim struct {
		Spec struct{ VolumeName string }
	}
	apiVolume struct {
		Metadata metadata
		Spec     struct {
			inTree
			CSI struct{ Driver, VolumeHandle string }
		}
	}
	apiNode struct {
		Metadata metadata
		Spec     struct{ Unschedulable bool }
		Status   struct {
			NodeInfo        machine
			Conditions      []nodeCondition
			VolumesInUse    []string
			VolumesAttached []struct{ Name string }
		}
	}
	nodeCondition struct{ Type, Status string }
	apiAttachment struct {
		Metadata metadata
		Spec     struct {
			Attacher, NodeName string
			Source             struct{ PersistentVolumeName string }
		}
		Status struct{ Attached bool }
	}
	apiDriver struct {
		Spec struct{ AttachRequired *bool }
	}
)

func (v apiVolume) volume() volume { return volume{v.Spec.CSI.Driver, v.Spec.CSI.VolumeHandle} }

// inTree is the old kinds of volume that kubelet hands to a CSI driver, under a
// handle that no object shows.
type inTree struct {
	AWSElasticBlockStore, AzureDisk, AzureFile, Cinder, GCEPersistentDisk, PortworxVolume, VsphereVolume *struct{}
}

func (t inTree) driver() string {
	for driver, source := range map[string]*struct{}{
		"ebs.csi.aws.com": t.AWSElasticBlockStore, "disk.csi.azure.com": t.AzureDisk, "file.csi.azure.com": t.AzureFile,
		"cinder.csi.openstack.org": t.Cinder, "pd.csi.storage.gke.io": t.GCEPersistentDisk,
		"pxd.portworx.com": t.PortworxVolume, "csi.vsphere.vmware.com": t.VsphereVolume,
	} {
		if source != nil {
			return driver
		}
	}
	return ""
}
