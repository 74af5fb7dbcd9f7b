package manual

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Module(), path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pages(t *testing.T) []string {
	docs, err := fs.Glob(os.DirFS(harness.Module()), "docs/*.md")
	if err != nil || len(docs) == 0 {
		t.Fatalf("found no pages: %v", err)
	}
	return append(docs, "README.md", "CHANGELOG.md", "CONTRIBUTING.md")
}

func matches(pattern, text string) (groups []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	return groups
}

var (
	codeBlock   = regexp.MustCompile("(?s)```.*?```")
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

func anchors(page string) (names []string) {
	for _, heading := range matches(`(?m)^#+ (.*)`, codeBlock.ReplaceAllString(page, "")) {
		names = append(names, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return names
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		for _, link := range matches(`\]\(([^):]+)\)`, read(t, page)) {
			file, anchor, _ := strings.Cut(link, "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(filepath.Join(harness.Module(), target)); err != nil {
				t.Errorf("%s: %s: %v", page, link, err)
			} else if anchor != "" && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("%s: %s: there is no such heading", page, link)
			}
		}
		if page != "README.md" && !strings.Contains(read(t, "README.md"), "]("+page+") |") {
			t.Errorf("%s is not in the README's table", page)
		}
	}
}

func TestCitedTestsExist(t *testing.T) {
	var tests []string
	err := fs.WalkDir(os.DirFS(harness.Module()), ".", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, "_test.go") {
			tests = append(tests, matches(`(?m)^func (Test\w+)`, read(t, path))...)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	// The Makefile picks tests by name, and would pass without one that was renamed.
	for _, page := range append(pages(t), "Makefile") {
		for _, name := range matches(`\b(Test[A-Z]\w+)`, read(t, page)) {
			if !slices.Contains(tests, name) {
				t.Errorf("%s cites %s, which does not exist", page, name)
			}
		}
	}
}

func TestCitedFlagsExist(t *testing.T) {
	h := harness.New(t)
	for _, page := range pages(t) {
		for _, line := range matches("(?m)(?:^ *|[`=/]|[$#] |sudo )belay ([^`#\n]*--[^`#\n]*)", read(t, page)) {
			line, _, _ = strings.Cut(line, " -- ")
			command := matches(`^(?:--root \S+ )?((?:volume|node|cluster) [a-z]+|[a-z]+)`, line)
			if command == nil {
				continue
			}
			help := h.Run(append(strings.Fields(command[0]), "--help")...).Stdout
			for _, flag := range matches(`(--[a-z-]+)`, line) {
				if !slices.Contains(matches(`(--[a-z-]+)`, help), flag) {
					t.Errorf("%s: belay %s: there is no flag %s", page, line, flag)
				}
			}
		}
	}
}
