//go:build system

package kubelet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	tt "github.com/belay-storage/belay/test/treetest"
)

// daemonSetPod returns the shipped pod, with what the rig lacks made up for: a
// scheduler, a pod network, the image, injected credentials and privileged mode.
func daemonSetPod(t *testing.T) string {
	var p corev1.Pod
	tt.Must(t, json.Unmarshal([]byte(run(t, "kubectl", "get", "daemonset", "-n", "belay", "belay-doctor", "-o", "jsonpath={.spec.template}")), &p))
	p.APIVersion, p.Kind, p.Name, p.Namespace, p.Labels = "v1", "Pod", "doctor", "belay", nil
	p.Spec.NodeName, p.Spec.HostNetwork = "node", true
	c := &p.Spec.Containers[0]
	c.Image, c.Command = "localhost/busybox:local", []string{"/belay"}
	c.Args = slices.Concat(c.Args, []string{"--every=1s", "--grace=0", "--fix"})
	c.Env = append(c.Env, corev1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: "127.0.0.1"}, corev1.EnvVar{Name: "KUBERNETES_SERVICE_PORT", Value: "6443"})
	c.SecurityContext.Privileged = nil
	c.SecurityContext.Capabilities = &corev1.Capabilities{Add: []corev1.Capability{"SYS_ADMIN", "SYS_PTRACE"}}
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: "belay", MountPath: "/belay"},
		corev1.VolumeMount{Name: "token", MountPath: "/var/run/secrets/kubernetes.io/serviceaccount"})
	p.Spec.Volumes = append(p.Spec.Volumes,
		corev1.Volume{Name: "belay", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: harness.Binary()}}},
		corev1.Volume{Name: "token", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "token"}}})
	run(t, "kubectl", "create", "secret", "generic", "-n", "belay", "token", "--from-file=ca.crt="+nodeDir()+"/cert.pem",
		"--from-literal=token="+run(t, "kubectl", "create", "token", "-n", "belay", "belay-doctor"))
	text, err := json.Marshal(p)
	tt.Must(t, err)
	return string(text)
}

func awaitMetric(t *testing.T, line string) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		var text []byte
		response, err := http.Get("http://127.0.0.1:9477/metrics")
		if err == nil {
			defer response.Body.Close()
			text, err = io.ReadAll(response.Body)
		}
		if strings.Contains(string(text), line) {
			return nil
		}
		log, _ := try("", "kubectl", "logs", "-n", "belay", "doctor", "--tail=40")
		return errors.Join(err, fmt.Errorf("no %s in\n%s\nand the log ends\n%s", line, text, log))
	})
}

// fixByDaemonSet runs the doctor in its pod until that has made one repair.
func fixByDaemonSet(t *testing.T, code string) {
	t.Helper()
	create(t, "%s", daemonSetPod(t))
	awaitMetric(t, fmt.Sprintf("belay_doctor_repairs_total{code=%q} 1", code))
	run(t, "kubectl", "delete", "pod", "-n", "belay", "doctor", "--grace-period=1")
}
