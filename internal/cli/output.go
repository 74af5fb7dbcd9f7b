package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"sigs.k8s.io/yaml"
)

// say prints one line of a message to standard error.
func (a *app) say(format string, args ...any) {
	fmt.Fprintln(a.stderr, clean(fmt.Sprintf(format, args...)))
}

// line prints one line of data to standard output.
func (a *app) line(format string, args ...any) error {
	_, err := fmt.Fprintln(a.stdout, clean(fmt.Sprintf(format, args...)))
	return err
}

// print writes value to standard output in the format that -o names. Without
// -o it calls text.
func (a *app) print(value any, text func() error) error {
	if a.output == "" {
		return text()
	}
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	out := cleanJSON(string(data)) + "\n"
	if a.output == "yaml" {
		out = toYAML(data)
	}
	_, err = io.WriteString(a.stdout, out)
	return err
}

// toYAML falls back on JSON, which is YAML too: the library refuses some
// controls, changes some, and prints others as they are.
func toYAML(data []byte) string {
	obeyed := func(r rune) bool { return !harmless(r) && r != '\t' }
	if out, err := yaml.JSONToYAML(data); err == nil && !bytes.ContainsFunc(data, obeyed) && !bytes.ContainsFunc(out, obeyed) {
		return string(out)
	}
	var out strings.Builder
	for _, r := range string(data) {
		if harmless(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'")) // YAML has no surrogate pairs
		}
	}
	return out.String() + "\n"
}

func harmless(r rune) bool { return r == '\n' || unicode.IsGraphic(r) }

// clean spells out whatever a terminal would obey rather than show: control
// characters, changes of direction and bytes that are not UTF-8.
func clean(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(text[:size])
		} else {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

// cleanJSON escapes the controls that encoding/json lets through, all of which
// are inside strings.
func cleanJSON(text string) string {
	var out strings.Builder
	for _, r := range text {
		if harmless(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// jsonCleaner applies cleanJSON to each write, which must be whole lines.
type jsonCleaner struct{ io.Writer }

func (w jsonCleaner) Write(lines []byte) (int, error) {
	_, err := io.WriteString(w.Writer, cleanJSON(string(lines)))
	return len(lines), err
}

// terminalSize returns nil unless w is a terminal that understands escapes.
func terminalSize(w io.Writer) *unix.Winsize {
	file, ok := w.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return nil
	}
	size, err := unix.IoctlGetWinsize(int(file.Fd()), unix.TIOCGWINSZ)
	if err != nil {
		return nil
	}
	return size
}

func colourful(w io.Writer) bool { return os.Getenv("NO_COLOR") == "" && terminalSize(w) != nil }
