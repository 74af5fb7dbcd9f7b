package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestRatioIsJudgedInItsOwnDirection(t *testing.T) {
	for _, c := range []struct {
		peer         peer
		ours, theirs series
		want         []string
	}{
		{peer{name: "floor", target: 2}, series{3}, series{2}, []string{"1.50× as long (1.50–1.50)", "≤ 2", "yes"}},
		{peer{name: "floor", target: 2}, series{4, 6, 8}, series{2}, []string{"3.00× as long (2.00–4.00)", "≤ 2", "**no**"}},
		{peer{name: "floor"}, series{1, 3}, series{1}, []string{"2.00× as long (1.00–3.00)", "", ""}},
		{peer{name: kubernetes, target: 20}, series{2}, series{2468}, []string{"1230× as fast (1230–1230)", "≥ 20", "yes"}},
		{peer{name: kubernetes, target: 20}, series{2}, series{30}, []string{"15× as fast (15–15)", "≥ 20", "**no**"}},
	} {
		if got := c.peer.compare(c.ours, c.theirs); !slices.Equal(got, c.want) {
			t.Errorf("%v beside %s's %v gives %q, want %q", c.ours, c.peer.name, c.theirs, got, c.want)
		}
	}
}

func TestOnlyAWholeRunIsPublished(t *testing.T) {
	dir := t.TempDir()
	content := func(path string) string {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	page, original := filepath.Join(dir, "speed.md"), content("../../docs/speed.md")
	if err := os.WriteFile(page, []byte(original), 0o644); err != nil {
		t.Fatal(err)
	}
	r, err := read(strings.NewReader(`{"about": ["a machine"]} {"samples": {"sync-ms": [1]}} {"samples": {"sync-ms": [3]}}`))
	if err != nil {
		t.Fatal(err)
	}
	if err := r.publish(dir); err == nil || content(page) != original {
		t.Fatalf("a part of a run was published (%v)", err)
	}

	for _, name := range wanted() {
		r.Samples[name] = append(r.Samples[name], 2)
	}
	if err := r.publish(dir); err != nil {
		t.Fatal(err)
	}
	published := content(page)
	_, method, _ := strings.Cut(original, endMark)
	if !strings.HasSuffix(published, "- a machine\n- one sync of the disk: 2 ms (1.5–2.5)\n\n"+endMark+method) {
		t.Errorf("the page is\n%s", published)
	}
	if err := xml.Unmarshal([]byte(content(dir+"/bench.svg")), new(struct{})); err != nil {
		t.Error("the chart: ", err)
	}
	again, err := read(strings.NewReader(content(dir + "/bench.json")))
	if err != nil || again.publish(dir) != nil || content(page) != published {
		t.Errorf("the data file does not give the same page (%v)", err)
	}
}
