package mount

import (
	"slices"
	"strings"
	"testing"
)

func TestCommaInQuotesSeparatesNothing(t *testing.T) {
	got, err := Split([]string{`ro, context="u:r:t:s0:c1,c2",,nodev`, "", "discard"})
	if want := []string{"ro", `context="u:r:t:s0:c1,c2"`, "nodev", "discard"}; err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func FuzzSplitUndoesJoin(f *testing.F) {
	for _, seed := range []string{"", "a,b", `context="a,b",ro`, `"`, `,"",`, "\xff, "} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		options, err := Split([]string{list})
		if unclosed := strings.Count(list, `"`)%2 == 1; unclosed != (err != nil) {
			t.Fatalf("%q: %v", list, err)
		}
		if again, err := Split([]string{strings.Join(options, ",")}); err != nil || !slices.Equal(again, options) {
			t.Fatalf("%q became %q, and then %q, %v", list, options, again, err)
		}
	})
}
