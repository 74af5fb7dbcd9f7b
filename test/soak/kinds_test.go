//go:build system

package soak

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/testdriver"
)

var classes = class("attaching", attaching, "") + class("plain", plain, "") +
	class("raw", devices, "") + class("ext4", devices, testdriver.ParamFilesystem+": ext4")

func class(name, driver, parameters string) string {
	return fmt.Sprintf("---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: %s, parameters: {%s}}\n",
		name, driver, parameters)
}

// kind is a sort of volume. In its texts NAME stands for the kind's name, TEXT for
// the canary's, and HOST for the host's directory.
type kind struct {
	name string
	// source is the volume in a Pod, and object what that refers to.
	source, object string
	// lasting data outlives its workload, and retained data its claim too.
	lasting, retained bool
	// given volumes show their object's text, and cannot be written.
	given        bool
	raw, subPath bool
}

const (
	claimed = "persistentVolumeClaim: {claimName: NAME}"
	onHost  = "hostPath: {path: HOST, type: Directory}"
)

func claim(fields string) string {
	return "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: NAME}, spec: {resources: {requests: {storage: 16Mi}}, " + fields + "}}\n"
}

func ofClass(name string) string { return claim("storageClassName: " + name) }

var kinds = []kind{
	{name: "csi-attach", source: claimed, object: ofClass("attaching"), lasting: true},
	{name: "csi-no-attach", source: claimed, object: ofClass("plain"), lasting: true},
	{name: "csi-ext4", source: claimed, object: ofClass("ext4"), lasting: true},
	{name: "csi-raw", source: claimed, object: claim("storageClassName: raw, volumeMode: Block"), lasting: true, raw: true},
	{name: "csi-subpath", source: claimed, object: ofClass("attaching"), lasting: true, subPath: true},
	{name: "csi-inline", source: "csi: {driver: " + plain + "}"},
	{name: "dir", source: claimed, object: ofClass(api.ClassDir), lasting: true, retained: true},
	{name: "dir-subpath", source: claimed, object: ofClass(api.ClassDir), lasting: true, retained: true, subPath: true},
	{name: "disk", source: claimed, object: ofClass(api.ClassDisk), lasting: true, retained: true},
	{name: "emptydir", source: "emptyDir: {}"},
	{name: "emptydir-memory", source: "emptyDir: {medium: Memory}"},
	{name: "hostpath", source: onHost, lasting: true},
	{name: "secret", source: "secret: {secretName: NAME}", given: true,
		object: "---\n{apiVersion: v1, kind: Secret, metadata: {name: NAME}, stringData: {canary: TEXT}}\n"},
	{name: "configmap", source: "configMap: {name: NAME}", given: true,
		object: "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: NAME}, data: {canary: TEXT}}\n"},
}

// hostDir is the same for every workload, since belay remembers each host path for good.
func (r *rig) hostDir() string { return filepath.Join(r.Dir, "host") }

const subPath = "deep/down"

// manifest declares a workload with the life's volumes.
func (l *life) manifest(workload string) string {
	var objects string
	var volumes, mounts []string
	for _, v := range l.volumes {
		fill := strings.NewReplacer("NAME", v.name, "TEXT", v.text, "HOST", l.hostDir()).Replace
		objects += fill(v.object)
		volumes = append(volumes, fill("{name: NAME, "+v.source+"}"))
		if v.subPath {
			mounts = append(mounts, fill("{name: NAME, mountPath: /NAME, subPath: "+subPath+"}"))
		}
	}
	return objects + fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {volumes: [%s], containers: [{name: c, volumeMounts: [%s]}]}}\n",
		workload, strings.Join(volumes, ", "), strings.Join(mounts, ", "))
}
