package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

// script stands in for the root's owner. Each route has the answers to its
// successive requests, and each answer is a stream of values.
type script map[string][][]any

// hold, in an answer, keeps the stream open until the client leaves.
type hold struct{}

func refusal(code api.Code, message string) any {
	return map[string]*api.Error{"error": {Code: code, Message: message}}
}

func (s script) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	route := strings.TrimPrefix(r.URL.Path, "/v1/")
	answer := []any{refusal(api.CodeInvalid, "unexpected request for "+route)}
	if len(s[route]) > 0 {
		answer, s[route] = s[route][0], s[route][1:]
	}
	for _, value := range answer {
		if _, ok := value.(hold); ok {
			<-r.Context().Done()
			return
		}
		_ = json.NewEncoder(w).Encode(value)
		_ = http.NewResponseController(w).Flush()
	}
}

// oneConn is a listener that accepts one connection.
type oneConn struct {
	net.Listener
	conn net.Conn
}

func (l *oneConn) Close() error { return nil }

func (l *oneConn) Accept() (conn net.Conn, err error) {
	if conn, l.conn = l.conn, nil; conn == nil {
		err = net.ErrClosed
	}
	return conn, err
}

func (s script) open(ctx context.Context, _ string, fn func(context.Context, *client.Client) error) error {
	if s == nil {
		return errors.New("a session was opened")
	}
	c := client.NewWithDialer(func(context.Context) (net.Conn, error) {
		near, far := net.Pipe()
		go func() { _ = http.Serve(&oneConn{conn: far}, s) }()
		return near, nil
	})
	defer c.Close()
	for {
		if err := fn(ctx, c); !errors.Is(err, client.ErrUnreachable) {
			return err
		}
	}
}

type transcript struct {
	status         int
	stdout, stderr string
}

func (s script) run(t *testing.T, stdin string, args ...string) transcript {
	var stdout, stderr bytes.Buffer
	a := &app{stdin: strings.NewReader(stdin), stdout: &stdout, stderr: &stderr, change: s.open, read: s.open}
	status := a.execute(t.Context(), args)
	return transcript{status, stdout.String(), stderr.String()}
}

// expect wants the whole of standard output, and some parts of standard error.
func (got transcript) expect(t *testing.T, status int, stdout string, stderr ...string) {
	t.Helper()
	ok := got.status == status && got.stdout == stdout
	for _, part := range stderr {
		ok = ok && strings.Count(got.stderr, part) == 1
	}
	if !ok {
		t.Errorf("got status %d, stdout:\n%s\nstderr:\n%s\nwant status %d, stdout:\n%s\nand once in stderr: %q",
			got.status, got.stdout, got.stderr, status, stdout, stderr)
	}
}

func TestWrongUsageExitsWithTwoBeforeAnySession(t *testing.T) {
	for line, want := range map[string]string{
		"":                                "Usage:",
		"aply":                            `did you mean "apply"?`,
		"aply -f x":                       `did you mean "apply"?`,
		"help aply":                       `did you mean "apply"?`,
		"volume":                          "Usage:",
		"volume rm db":                    `did you mean "destroy"?`,
		"volume creat db --size 1Gi":      `did you mean "create"?`,
		"drain":                           `did you mean "node drain"?`,
		"volume lots":                     "the commands are accept, check, create, destroy, forget, ls, protect",
		"get pods -watch":                 `did you mean "--watch"?`,
		"apply -timeout 1s":               `did you mean "--timeout"?`,
		"get pods -x":                     "the flags are --all-namespaces, ",
		"get pods --colour":               "the flags are --all-namespaces, ",
		"get pods -o":                     "--output needs a value: json|yaml",
		"serve --audit soon":              `--audit is a duration such as 30s or 5m, not "soon"`,
		"mounts --pid x":                  `--pid is a whole number, not "x"`,
		"completion tcsh":                 `unknown command "tcsh"`,
		"apply":                           "needs -f",
		"apply db.yaml":                   "after -f",
		"apply -f x --timout 1s":          `did you mean "--timeout"?`,
		"apply -f x --timeout -1s":        "such as 30s",
		"apply -f x --wait=maybe":         `"maybe"`,
		"apply --filename=":               "-f is empty",
		"delete":                          "either -f",
		"delete pod":                      "either -f",
		"delete -f x pod db":              "either -f",
		"delete pod ../x":                 "not a valid name",
		"get":                             "needs a KIND",
		"get claimz":                      `did you mean "claims"?`,
		"get pods a b":                    `unexpected argument "b"`,
		"get pods -o xml":                 "json, yaml",
		"get pods -n A_B":                 "bad namespace",
		"get pods --root=":                "--root is empty",
		"describe pod":                    "a KIND and a NAME",
		"path db":                         "needs a WORKLOAD",
		"volume create db --size lots":    "such as 512Mi",
		"volume create db --size 0":       "above zero",
		"volume create db --size 10":      "with its unit",
		"volume create _db":               "not a valid name",
		"volume destroy":                  "needs one NAME",
		"run":                             "needs a COMMAND",
		"run -v db -- true":               "give NAME:PATH",
		"run -v db:/x:z -- true":          "ro or rw",
		"run -v /srv:/x -- true":          "hostPath",
		"run -v db:/ -- true":             "at /",
		"run -v a:/x -v b:/x/ -- true":    "another -v",
		"run --container app -- true":     "--pod, which is missing",
		"run --size 1Gi --pod db -- true": "no -v",
		"serve --node A_B":                "not a valid node name",
		"serve --log-format xml":          "text, json",
		"version 2":                       "no arguments",
	} {
		t.Run(line, func(t *testing.T) { script(nil).run(t, "", strings.Fields(line)...).expect(t, 2, "", want) })
	}
}

func TestEveryFlagRefusesABadValueInPlainWords(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if kind := flag.Value.Type(); kind == "string" || kind == "stringArray" {
				return
			}
			got := script(nil).run(t, "", append(strings.Fields(cmd.CommandPath())[1:], "--"+flag.Name+`=no"nsense`, "--help")...)
			if got.expect(t, 2, "", "--"+flag.Name); !strings.Contains(got.stderr, "nsense") || regexp.MustCompile(`strconv|time:|parse error`).MatchString(got.stderr) {
				t.Errorf("%s: %s", cmd.CommandPath(), got.stderr)
			}
		})
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(new(app).rootCommand())
}

func TestEveryCommandHasAnExample(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		got := script(nil).run(t, "", append(strings.Fields(cmd.CommandPath())[1:], "--help")...)
		if _, examples, _ := strings.Cut(got.stdout, "Examples:"); got.status != 0 || cmd.Example == "" || !strings.Contains(examples, cmd.CommandPath()) {
			t.Errorf("%s --help: %+v", cmd.CommandPath(), got)
		}
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(new(app).rootCommand())
}

func TestVersionFlagAndCommandAgree(t *testing.T) {
	want := version().String() + "\n"
	script(nil).run(t, "", "version").expect(t, 0, want)
	script(nil).run(t, "", "--version").expect(t, 0, want)
}

func TestKindsTakeKubernetesNames(t *testing.T) {
	for word, want := range map[string]api.Kind{
		"Pod": api.KindWorkload, "workloads": api.KindWorkload, "PersistentVolumeClaims": api.KindClaim, "pv": api.KindVolume,
		"class": api.KindClass, "classes": api.KindClass, "sc": api.KindClass, "csidriver": api.KindDriver, "cm": api.KindConfigMap,
	} {
		if got, err := parseKind(word); err != nil || got.Kind != want {
			t.Errorf("%s is %s, %v; want %s", word, got.Kind, err, want)
		}
	}
}

// screen returns a terminal, and a function that closes it and returns all that
// was written to it.
func screen(t *testing.T, columns, rows uint16) (*os.File, func() string) {
	t.Setenv("TERM", "xterm")
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { master.Close() })
	fd := int(master.Fd())
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0),
		unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: columns, Row: rows}))
	terminal, openErr := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err = errors.Join(err, openErr); err != nil {
		t.Fatal(err)
	}
	return terminal, func() string {
		terminal.Close()
		text, _ := io.ReadAll(master)
		return strings.ReplaceAll(string(text), "\r\n", "\n")
	}
}

func TestColourNeedsATerminalAndNoObjection(t *testing.T) {
	for noColor, want := range map[string]string{"": green + "ready" + plain, "1": "ready"} {
		t.Setenv("NO_COLOR", noColor)
		terminal, shown := screen(t, 80, 24)
		states := newTable("NAME", "STATE", "REASON")
		states.add("ready", "ready", "")
		err := states.flush(terminal)
		if got := shown(); err != nil || got != "NAME    STATE\nready   "+want+"\n" {
			t.Errorf("NO_COLOR=%s: %q, %v", noColor, got, err)
		}
	}
}

func TestProgressOnATerminalStaysWithinTheScreen(t *testing.T) {
	terminal, shown := screen(t, 21, 3)
	p := progress{out: terminal}
	long := api.Pending{Ref: dbRef, Reason: strings.Repeat("x", 99)}
	p.update(api.Progress{Pending: []api.Pending{long, long, long}})
	p.update(api.Progress{})
	if got, want := shown(), "workload db: xxxxxx…\nand 2 more\n\r\x1b[2A\x1b[J"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWidthCountsColumnsAndNotCharacters(t *testing.T) {
	for text, want := range map[string]string{"abcde": "abcde", "abcdef": "abcd…", "日本語": "日本…", "a日本語": "a日…", "cafe\u0301s": "cafe\u0301s"} {
		if got := shorten(text, 5); got != want {
			t.Errorf("%q in five columns is %q, want %q", text, got, want)
		}
	}
	var out strings.Builder
	paths := newTable("PATH", "TYPE")
	paths.add("/日本語", "ext4")
	if err := paths.flush(&out); err != nil || out.String() != "PATH      TYPE\n/日本語   ext4\n" {
		t.Errorf("got %q, %v", out.String(), err)
	}
}

func FuzzCleanLeavesNoControls(f *testing.F) {
	for _, seed := range []string{"plain é 日本", "\x1b[2J", "\u009b31m", "\x9b", "a\r\nb\x7f", "\u202egpj", "\U000e0001", "a\u0085b", "a\u2028b", `"\`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		data, _ := json.Marshal(text)
		var before, after string
		if err := errors.Join(json.Unmarshal(data, &before), json.Unmarshal([]byte(cleanJSON(string(data))), &after)); err != nil || before != after {
			t.Errorf("the JSON of %q now means %q, %v", before, after, err)
		}
		if err := yaml.Unmarshal([]byte(toYAML(data)), &after); err != nil || before != after {
			t.Errorf("the YAML of %q now means %q, %v", before, after, err)
		}
		inYAML := strings.NewReplacer("\n", "", "\t", "").Replace(toYAML(data))
		for _, cleaned := range []string{clean(text), cleanJSON(string(data)), inYAML} {
			if strings.ToValidUTF8(cleaned, "") != cleaned || strings.ContainsFunc(cleaned, isControl) {
				t.Errorf("%q became %q", text, cleaned)
			}
		}
	})
}

func isControl(r rune) bool { return r < ' ' || r >= 0x7f && r < 0xa0 || r == '\u202e' }
