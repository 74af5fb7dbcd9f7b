package operations

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	csiClass = "---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: csi}, provisioner: " + testdriver.DefaultName + "}\n"
	byDriver = `driver="` + testdriver.DefaultName + `"`
)

func document(kind, name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: %s, metadata: {name: %s}, spec: {%s}}\n", kind, name, spec)
}

// app is a workload whose volume v is a claim of the same name.
func app(name, claimSpec string) string {
	return document("PersistentVolumeClaim", name, claimSpec) +
		document("Pod", name, "volumes: [{name: v, persistentVolumeClaim: {claimName: "+name+"}}]")
}

// localApp is an app on a directory of the host.
func localApp(name, path string) string {
	return document("PersistentVolume", name, "capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: "+path+"}") +
		app(name, `storageClassName: "", volumeName: `+name)
}

func mountTmpfs(h *harness.Host, path, options string) string {
	h.Must(os.MkdirAll(path, 0o755))
	h.Must(unix.Mount("tmpfs", path, "tmpfs", 0, options))
	return path
}

// endpoint is a serving belay and its --metrics.
type endpoint struct {
	*harness.Process
	t       *testing.T
	address string
}

var announced = regexp.MustCompile(`serving metrics.*(127\.0\.0\.1:\d+)`)

func serve(t *testing.T, h *harness.Host, settingsAndFlags ...string) endpoint {
	t.Helper()
	p := h.Serve(append(settingsAndFlags, "--metrics", "127.0.0.1:0")...)
	p.Await("serving metrics")
	return endpoint{p, t, announced.FindStringSubmatch(p.Result().Stderr)[1]}
}

func (e endpoint) get(path string) (status int, body string) {
	e.t.Helper()
	response, err := http.Get("http://" + e.address + path)
	if err != nil {
		e.t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		e.t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

// series maps each sample's name and labels, as a scrape spells them, to its value.
type series map[string]float64

func (e endpoint) scrape() series {
	e.t.Helper()
	status, body := e.get("/metrics")
	if status != http.StatusOK {
		e.t.Fatalf("/metrics gave %d: %s", status, body)
	}
	found := series{}
	for line := range strings.Lines(body) {
		if cut := strings.LastIndexByte(line, ' '); line[0] != '#' {
			found[line[:cut]], _ = strconv.ParseFloat(strings.TrimSpace(line[cut:]), 64)
		}
	}
	return found
}

// positive stands for any value above zero.
const positive = -1

// await returns the first scrape that has these values.
func (e endpoint) await(want series) (got series) {
	e.t.Helper()
	sandbox.Eventually(e.t, func() error {
		got = e.scrape()
		for name, value := range want {
			if have, ok := got[name]; !ok || have != value && (value != positive || have <= 0) {
				return fmt.Errorf("%s is %v (present: %t), want %v", name, have, ok, value)
			}
		}
		return nil
	})
	return got
}

func (e endpoint) awaitHealth(want int, text string) {
	e.t.Helper()
	sandbox.Eventually(e.t, func() error {
		if status, body := e.get("/healthz"); status != want || !strings.Contains(body, text) {
			return fmt.Errorf("/healthz gave %d %q, want %d %q", status, body, want, text)
		}
		return nil
	})
}

func awaitGone(t *testing.T, path string) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s is still there", path)
		}
		return nil
	})
}
