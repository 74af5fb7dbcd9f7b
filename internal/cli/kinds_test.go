package cli

import (
	"testing"

	"github.com/belay-storage/belay/api"
)

func TestEveryKindCanBeShown(t *testing.T) {
	for _, want := range api.Kinds() {
		if got, err := parseKind(want.Plural()); err != nil || got.Kind != want {
			t.Errorf("%s is taken for %q: %v", want, got.Kind, err)
		}
	}
}
