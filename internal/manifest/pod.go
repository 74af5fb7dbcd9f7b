package manifest

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

// pod gathers a workload from a Pod.
type pod struct {
	api.WorkloadSpec
	// omitted names the volumes that are left out, with their mounts.
	omitted    map[string]bool
	containers map[string]bool
	// written has the place of each of Mounts.
	written []writtenMount
}

type writtenMount struct{ container, mount value }

func readPod(v value, meta api.Meta) api.Objects {
	spec := specOf(v)
	spec.among("volumes containers initContainers nodeName securityContext serviceAccountName serviceAccount")
	spec.get("template").unsupported("a Pod has its volumes and containers directly in its spec")
	security := spec.get("securityContext").among("fsGroup fsGroupChangePolicy seLinuxOptions")
	account := either(spec.get("serviceAccountName"), spec.get("serviceAccount"))
	account.standsFor("spec.serviceAccountName")
	p := pod{omitted: map[string]bool{}, containers: map[string]bool{}, WorkloadSpec: api.WorkloadSpec{
		Node:           spec.get("nodeName").text(),
		FSGroup:        security.get("fsGroup").number(),
		FSGroupAlways:  security.get("fsGroupChangePolicy").oneOf("OnRootMismatch", "Always") == "Always",
		ServiceAccount: account.text(),
		RequireMount:   requiresMount(v),
	}}
	p.readVolumes(spec.get("volumes"))
	podOptions := security.get("seLinuxOptions")
	// Containers come first, so that the first mount is the main container's.
	for _, container := range slices.Concat(spec.get("containers").list(), spec.get("initContainers").list()) {
		p.readContainer(container, podOptions)
	}
	if p.SELinuxLabel == "" {
		p.SELinuxLabel = fileLabel(podOptions)
	}
	for i, field := range validate.MountFields(p.Mounts) {
		p.written[i].mount.standsFor(field)
		p.written[i].container.get("name").standsFor(parent(parent(field)) + ".name")
	}
	labels, annotations := readMetadata(v)
	return api.Objects{Workloads: []api.Workload{{Meta: meta, Labels: labels, Annotations: annotations, Spec: p.WorkloadSpec}}}
}

func (p *pod) readContainer(container, podOptions value) {
	container.among("name volumeMounts volumeDevices securityContext")
	name := container.get("name").text()
	if p.containers[name] {
		container.get("name").fail("%.64q names two containers; give each a name of its own", name)
	}
	p.containers[name] = true

	before := len(p.Mounts)
	for _, mount := range container.get("volumeMounts").list() {
		if !p.omitted[mount.get("name").text()] {
			p.Mounts = append(p.Mounts, readMount(mount, name))
			p.written = append(p.written, writtenMount{container, mount})
		}
	}
	options := either(container.get("securityContext").among("seLinuxOptions").get("seLinuxOptions"), podOptions)
	if label := fileLabel(options); label != "" && len(p.Mounts) > before {
		if p.SELinuxLabel != "" && p.SELinuxLabel != label {
			options.fail("gives volumes the label %.128q, but another container gives them %.128q; use one label for the whole Pod", label, p.SELinuxLabel)
		}
		p.SELinuxLabel = label
		options.standsFor("spec.securityContext.seLinuxOptions")
	}
	for _, device := range container.get("volumeDevices").list() {
		device.only("name devicePath")
		p.Mounts = append(p.Mounts, api.Mount{Container: name, Volume: device.get("name").text(), Path: containerPath(device.get("devicePath")), Device: true})
		p.written = append(p.written, writtenMount{container, device})
	}
}

func readMount(v value, container string) api.Mount {
	v.only("name mountPath subPath readOnly subPathExpr mountPropagation recursiveReadOnly bindMountOptions")
	v.get("subPathExpr").unsupported("belay does not read a container's environment, so write the path as subPath")
	v.get("bindMountOptions").unsupported("set mountOptions on the volume or its class")
	return api.Mount{
		Container:   container,
		Volume:      v.get("name").text(),
		Path:        containerPath(v.get("mountPath")),
		SubPath:     v.get("subPath").text(),
		ReadOnly:    v.get("readOnly").flag(),
		Propagation: readPropagation(v),
		Recursion:   readRecursion(v),
	}
}

// containerPath takes a relative path from the root, as Kubernetes does.
func containerPath(v value) string {
	name := v.required()
	if path.IsAbs(name) {
		return name
	}
	return "/" + name
}

// fileLabel gives the label of the files of a process with these options.
// Without a level there is none, as the container runtime would choose it.
func fileLabel(options value) string {
	options.only("user role type level")
	level := options.get("level").text()
	if level == "" {
		return ""
	}
	// A role, and a type such as container_t, describe the process. Policy does
	// not allow them on a file.
	fileType := options.get("type").text()
	if !strings.HasSuffix(fileType, "_file_t") {
		fileType = "container_file_t"
	}
	return cmp.Or(options.get("user").text(), "system_u") + ":object_r:" + fileType + ":" + level
}
