//go:build system

package kubelet

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/test/sandbox"
	tt "github.com/belay-storage/belay/test/treetest"
)

var kubeletCodes = []string{"orphaned-pod", "leaked-staging", "stray-files", "damaged-metadata",
	"detached-while-mounted", "stale-attachment", "mount-in-emptydir", "cluster-unknown"}

type report []finding.Finding

func (r report) String() string {
	text, _ := json.MarshalIndent(r, "", "  ")
	return string(text)
}

func tryDoctor(args ...string) (report, error) {
	out, runErr := try("", "belay", append([]string{"doctor", "-o", "json", "--grace=0"}, args...)...)
	var printed struct{ Findings report }
	if err := json.Unmarshal([]byte(out), &printed); err != nil {
		return nil, errors.Join(runErr, fmt.Errorf("it printed %q", out))
	}
	if problem := slices.ContainsFunc(printed.Findings, func(f finding.Finding) bool { return !f.Repaired }); problem != (runErr != nil) {
		return nil, errors.Join(runErr, fmt.Errorf("its exit status does not suit %s", printed.Findings))
	}
	return printed.Findings, nil
}

func doctor(t *testing.T, args ...string) report {
	t.Helper()
	r, err := tryDoctor(args...)
	tt.Must(t, err)
	return r
}

// ofKubelet leaves out the checks of the host, which has faults of its own.
func (r report) ofKubelet() report {
	return slices.DeleteFunc(slices.Clone(r), func(f finding.Finding) bool { return !slices.Contains(kubeletCodes, f.Code) })
}

func (r report) find(code, path string) (finding.Finding, error) {
	if i := slices.IndexFunc(r, func(f finding.Finding) bool { return f.Code == code && f.Path == path }); i >= 0 {
		return r[i], nil
	}
	return finding.Finding{}, fmt.Errorf("no %s at %s in %s", code, path, r)
}

func (r report) want(t *testing.T, code, path string) finding.Finding {
	t.Helper()
	f, err := r.find(code, path)
	tt.Must(t, err)
	return f
}

func (r report) leftAlone(t *testing.T, code, path, reason string) {
	t.Helper()
	if f := r.want(t, code, path); f.Repaired || len(f.Steps) > 0 || !strings.Contains(f.Unrepaired, reason) {
		t.Fatalf("want it left alone, with %q: %+v", reason, f)
	}
}

func awaitFinding(t *testing.T, code, path string) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		_, err := doctor(t).find(code, path)
		return err
	})
}

func awaitHealthy(t *testing.T) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		if r := doctor(t).ofKubelet(); len(r) > 0 {
			return fmt.Errorf("the node has %s", r)
		}
		return nil
	})
}

// fix wants every problem cleared by one run.
func fix(t *testing.T, args ...string) report {
	t.Helper()
	r := doctor(t, append(args, "--fix")...).ofKubelet()
	for _, f := range r {
		for _, step := range f.Steps {
			t.Log(step)
		}
		if !f.Repaired && f.Code != "stale-attachment" {
			t.Fatalf("--fix left %s: %s", f.Code, r)
		}
	}
	return r
}

func quarantined() []string {
	found, _ := filepath.Glob(root + "/belay-quarantine/*/files")
	return found
}

// withToken returns the flag for a kubeconfig of the rig with other credentials.
func withToken(t *testing.T, token string) string {
	t.Helper()
	path := sandbox.Dir(t) + "/kubeconfig"
	text := strings.Replace(read(t, nodeDir()+"/kubeconfig"), read(t, nodeDir()+"/token"), token, 1)
	tt.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return "--kubeconfig=" + path
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	tt.Must(t, err)
	return strings.TrimSpace(string(data))
}
