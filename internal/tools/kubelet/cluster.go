package kubelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	volumesPath = "/api/v1/persistentvolumes"
	storagePath = "/apis/storage.k8s.io/v1"
	mirrorOf    = "kubernetes.io/config.mirror"
)

// cluster is what the API server says of one node.
type cluster struct {
	node apiNode
	// pods maps the name of each pod's directory to its namespace and name.
	pods  map[string]string
	wants []want
	// attaches says, for each driver on disk, whether it has an attach step. A
	// driver is absent if that is unknown.
	attaches map[string]bool
}

// want is a pod's need of a volume, known by its PersistentVolume's name, its
// driver and handle, or its driver alone.
type want struct {
	volume
	pv, pod, uid string
	finished     bool
}

// attachment is a volume that the cluster attached to this node, or tries to.
type attachment struct {
	name, driver, pv string
	attached         bool
	changed          time.Time
}

// reader reads a cluster, and remembers only what cannot change under a pod.
type reader struct {
	*client
	node     string
	bound    map[[2]string]want
	attaches map[string]bool
	// handles remembers each point's volume, since a repair removes the mounts from which that
	// was learned.
	handles map[string]volume
	// volumes is every PersistentVolume, once a lost handle has called for that.
	volumes []apiVolume
	listed  bool
}

func newReader(c *client, node string) *reader {
	return &reader{client: c, node: node, bound: map[[2]string]want{}, attaches: map[string]bool{}, handles: map[string]volume{}}
}

func (r *reader) readNode(ctx context.Context, c *client) (apiNode, error) {
	node, err := get[apiNode](ctx, c, "/api/v1/nodes/"+url.PathEscape(r.node), nil)
	if isNotFound(err) || err == nil && node.Metadata.Name != r.node {
		err = fmt.Errorf("the cluster has no node %q", r.node)
	}
	return node, err
}

// read fills in the handles that the sites have lost, and lists the pods last,
// so that the list is as fresh as it can be.
func (r *reader) read(ctx context.Context, sites []*site) (*cluster, error) {
	node, err := r.readNode(ctx, r.client)
	if err != nil {
		return nil, err
	}
	for _, s := range slices.Backward(sites) { // a staged volume can name its targets
		for _, p := range s.points {
			if err := cmp.Or(r.findHandle(ctx, s, p, sites, node), r.learnDriver(ctx, p.driver)); err != nil {
				return nil, err
			}
			if p.handle != "" {
				r.handles[p.path] = p.volume
			}
		}
	}
	c := &cluster{node: node, pods: map[string]string{}, attaches: r.attaches}
	pods, err := list[apiPod](ctx, r.client, "/api/v1/pods", "Pod", url.Values{"fieldSelector": {"spec.nodeName=" + r.node}})
	if err != nil {
		return nil, err
	}
	for _, pod := range pods {
		if err := r.addPod(ctx, c, pod); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (r *reader) addPod(ctx context.Context, c *cluster, pod apiPod) error {
	meta := pod.Metadata
	name := meta.Namespace + "/" + meta.Name
	if meta.UID == "" {
		return errors.New("the list of pods has one with no UID")
	}
	c.pods[meta.UID] = name
	if hash := meta.Annotations[mirrorOf]; hash != "" {
		c.pods[hash] = name
	}
	for _, v := range pod.Spec.Volumes {
		w, err := want{volume: volume{driver: v.driver()}}, error(nil)
		switch {
		case v.PersistentVolumeClaim != nil:
			w, err = r.resolve(ctx, meta, v.PersistentVolumeClaim.ClaimName)
		case v.Ephemeral != nil:
			w, err = r.resolve(ctx, meta, meta.Name+"-"+v.Name)
		}
		if err != nil {
			return fmt.Errorf("cannot tell what pod %s wants: %w", name, err)
		}
		if w != (want{}) {
			w.pod, w.uid, w.finished = name, meta.UID, pod.Status.Phase == "Succeeded" || pod.Status.Phase == "Failed"
			c.wants = append(c.wants, w)
		}
	}
	return nil
}

// resolve asks for single objects, which is all that kubelet's credentials allow.
func (r *reader) resolve(ctx context.Context, pod metadata, claimName string) (want, error) {
	key := [2]string{pod.UID, claimName}
	if w, ok := r.bound[key]; ok {
		return w, nil
	}
	path := "/api/v1/namespaces/" + url.PathEscape(pod.Namespace) + "/persistentvolumeclaims/" + url.PathEscape(claimName)
	claim, err := get[apiClaim](ctx, r.client, path, nil)
	w := want{pv: claim.Spec.VolumeName}
	var pv apiVolume
	if err == nil && w.pv != "" {
		pv, err = get[apiVolume](ctx, r.client, volumesPath+"/"+url.PathEscape(w.pv), nil)
	}
	switch {
	case isNotFound(err):
		return w, nil
	case err == nil && w.pv != "":
		w.volume = pv.volume()
		w.driver = cmp.Or(w.driver, pv.Spec.driver())
		r.bound[key] = w
	}
	return w, err
}

func (r *reader) learnDriver(ctx context.Context, name string) error {
	if _, known := r.attaches[name]; known || name == "" {
		return nil
	}
	driver, err := get[apiDriver](ctx, r.client, storagePath+"/csidrivers/"+url.PathEscape(name), nil)
	if err == nil || isNotFound(err) {
		r.attaches[name] = driver.Spec.AttachRequired == nil || *driver.Spec.AttachRequired
	} else if !isForbidden(err) {
		return err
	}
	return nil
}

// findHandle looks for the handle of a point whose metadata is damaged.
func (r *reader) findHandle(ctx context.Context, s *site, p *point, sites []*site, node apiNode) (err error) {
	switch {
	case p.handle != "":
		return nil
	case r.handles[p.path].handle != "":
		p.volume = r.handles[p.path]
		return nil
	case p.pv != "":
		p.volume = stagedUnder(p, s, sites)
		if p.handle != "" {
			return nil
		}
		pv, err := get[apiVolume](ctx, r.client, volumesPath+"/"+url.PathEscape(p.pv), nil)
		if isNotFound(err) || isForbidden(err) {
			return nil
		}
		if err == nil && vouchesFor(pv, s, sites) {
			p.volume = pv.volume()
		}
		return err
	}
	p.adopt(volumesNamed(sites, node))
	if p.handle != "" {
		return nil
	}
	if !r.listed {
		r.volumes, err = list[apiVolume](ctx, r.client, volumesPath, "PersistentVolume", url.Values{})
		if err != nil && !isForbidden(err) {
			return err
		}
		r.listed = true
	}
	for _, pv := range r.volumes {
		p.adopt([]volume{pv.volume()})
	}
	return nil
}

// volumesNamed returns the volumes that the disk and the Node speak of.
func volumesNamed(sites []*site, node apiNode) (named []volume) {
	for _, s := range sites {
		for _, p := range s.points {
			named = append(named, p.volume)
		}
	}
	for _, name := range node.Status.VolumesInUse {
		named = append(named, parseUniqueName(name))
	}
	for _, v := range node.Status.VolumesAttached {
		named = append(named, parseUniqueName(v.Name))
	}
	return named
}

// attachments lists the node's attachments. They are only reported, never acted on, so the
// API server's cache will do.
func (r *reader) attachments(ctx context.Context, node apiNode) (found []attachment, err error) {
	all, err := list[apiAttachment](ctx, r.client, storagePath+"/volumeattachments", "VolumeAttachment", url.Values{"resourceVersion": {"0"}})
	if isForbidden(err) {
		// kubelet's credentials may not list them, and its Node has a summary.
		for _, attached := range node.Status.VolumesAttached {
			if v := parseUniqueName(attached.Name); v.handle != "" {
				found = append(found, attachment{name: v.attachmentName(r.node), driver: v.driver, attached: true})
			}
		}
		return found, nil
	}
	for _, a := range all {
		if a.Spec.NodeName == r.node {
			found = append(found, attachment{
				name: a.Metadata.Name, driver: a.Spec.Attacher, pv: a.Spec.Source.PersistentVolumeName,
				attached: a.Status.Attached, changed: later(a.Metadata.CreationTimestamp, a.Metadata.DeletionTimestamp),
			})
		}
	}
	return found, err
}

// parseUniqueName reads the name that a Node's status has for a CSI volume.
func parseUniqueName(name string) volume {
	rest, isCSI := strings.CutPrefix(name, "kubernetes.io/csi/")
	if driver, handle, _ := strings.Cut(rest, "^"); isCSI {
		return volume{driver, handle}
	}
	return volume{}
}
