package packaging

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// withSettings returns a host whose root is named by its settings file alone.
func withSettings(t *testing.T, text string) *harness.Host {
	t.Parallel()
	h := harness.New(t)
	h.Env = []string{"BELAY_ROOT=", "BELAY_SETTINGS=" + h.Write("settings", "BELAY_ROOT="+h.Root+"\n"+text)}
	return h
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	for want, args := range map[string][]string{
		"file":     {"BELAY_NODE="},
		"variable": {"BELAY_NODE=variable"},
		"flag":     {"BELAY_NODE=variable", "--node", "flag"},
	} {
		t.Run(want, func(t *testing.T) {
			h := withSettings(t, "BELAY_NODE=file\nBELAY_LOG_FORMAT=json")
			h.Serve(args...).Await(`"msg":"serving"`)
			if nodes := harness.Get[api.Node](h, "nodes"); len(nodes) != 1 || nodes[0].Name != want {
				t.Errorf("the nodes are %+v", nodes)
			}
		})
	}
}

func TestBadSettingIsNamedAndMakesNoRoot(t *testing.T) {
	for line, want := range map[string][]string{
		"BELAY_AUDIT=often":    {"BELAY_AUDIT in", "settings:2", `"often"`, "such as 30s"},
		"BELAY_AUDIT=1ns":      {"1ns", "--audit is set by BELAY_AUDIT in", "settings:2"},
		"BELAY_LOG_FORMAT=xml": {"BELAY_LOG_FORMAT in", `"xml"`, "text, json"},
		"BELAY_NODE=A_B":       {"A_B", "--node is set by BELAY_NODE in"},
		"BELAY_ETCD_CA=ca.pem": {"--etcd-ca is set by BELAY_ETCD_CA in"},
		"BELAY_NODES=a":        {"BELAY_NODES in", "did you mean BELAY_NODE?"},
		"BELAY_ROOT=here":      {"BELAY_ROOT in", "absolute"},
		"BELAY_NODE=$HOST":     {"settings:2", "nothing is expanded"},
	} {
		t.Run(line, func(t *testing.T) {
			h := withSettings(t, line)
			h.Run("serve").Want(2, want...)
			if entries, _ := os.ReadDir(h.Dir); len(entries) != 1 {
				t.Errorf("it left %v", entries)
			}
		})
	}
	withSettings(t, "").Run("BELAY_LEASE=soon", "serve").Want(2, `BELAY_LEASE in the environment is "soon"`)
}

func TestBrokenSettingsStopOnlyWhatNeedsThem(t *testing.T) {
	h := withSettings(t, "BELAY_ROOT /srv/belay")
	h.Run("get", "claims").Want(2, "settings:2")
	h.OK("get", "claims", "--root", h.Root)
	h.OK("version")
	h.OK("rm", h.Write("junk", ""))
}

func TestShippedSettingsAreThoseOfServe(t *testing.T) {
	h := withSettings(t, "BELAY_=")
	shipped, err := os.ReadFile(filepath.Join(harness.Module(), "packaging/systemd/belay.default"))
	h.Must(err)
	_, known, _ := strings.Cut(h.Run("serve").Want(2).Stderr, "the settings are")
	for _, name := range regexp.MustCompile(`BELAY_\w+`).FindAllString(string(shipped), -1) {
		if !regexp.MustCompile(name + `\b`).MatchString(known) {
			t.Errorf("%s is not among%s", name, known)
		}
	}
}

func TestCompletionsNameObjects(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		h.OK("apply", "-f", filepath.Join(harness.Module(), "examples/quickstart.yaml"))
		h.OK("volume", "create", "-n", "team", "theirs")
		h.OK("volume", "create", "gone")
		h.OK("delete", "claim", "gone")
		node := harness.Get[api.Node](h, "nodes")[0].Name
		for line, want := range map[string]string{
			"get cla":                  "claims classes",
			"get pods ":                "demo",
			"get pods demo ":           "",
			"get nonsense ":            "",
			"describe pvc ":            "demo-data",
			"describe pvc -n team ":    "theirs",
			"describe pvc --root no ":  "",
			"delete sc di":             "dir disk",
			"path demo s":              "scratch secret",
			"node drain ":              node,
			"volume destroy ":          "demo-data gone",
			"volume create x --class ": "dir disk",
			"run --pod ":               "demo",
			"run -v ":                  "demo-data:",
			"get pods -n ":             "default team",
			"serve --log-format ":      "json text",
		} {
			out := h.OK(append([]string{"__complete"}, strings.Split(line, " ")...)...).Stdout
			words := strings.Fields(out)
			if got := strings.Join(words[:len(words)-1], " "); got != want {
				t.Errorf("%q gives %q, want %q", line, got, want)
			}
		}
	})
}
