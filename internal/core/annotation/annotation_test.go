package annotation

import (
	"maps"
	"strconv"
	"testing"

	"github.com/belay-storage/belay/api"
)

var (
	count = define(Rule{Name: "belay/test-count", On: []api.Kind{api.KindClaim, api.KindClass}}, strconv.Atoi)
	latch = define(Rule{Name: "belay/test-latch", On: []api.Kind{api.KindClaim}, Sticky: true}, strconv.ParseBool)
)

func TestClaimGoesBeforeItsClass(t *testing.T) {
	claim, class := map[string]string{count.Name: "0"}, map[string]string{count.Name: "2"}
	if n, ok := count.Of(claim, class); n != 0 || !ok {
		t.Errorf("with both it is %d, %v", n, ok)
	}
	if n, ok := count.Of(nil, class); n != 2 || !ok {
		t.Errorf("with the class's alone it is %d, %v", n, ok)
	}
	if _, ok := latch.Of(claim, class); ok {
		t.Error("found one that neither has")
	}
}

func TestOnlyBelaysOwnAreChecked(t *testing.T) {
	for _, test := range []struct {
		kind       api.Kind
		name, text string
		good       bool
	}{
		{api.KindClaim, count.Name, "3", true},
		{api.KindClaim, count.Name, "three", false},
		{api.KindVolume, count.Name, "3", false},
		{api.KindClaim, "belay/test-cuont", "3", false},
		{api.KindClaim, "Belay/test-count", "3", false},
		{api.KindClaim, "example.com/count", "three", true},
	} {
		if err := Check(test.kind, test.name, test.text); (err == nil) != test.good {
			t.Errorf("%+v: %v", test, err)
		}
	}
}

func TestStickyAnnotationGoesOnlyByName(t *testing.T) {
	old := map[string]string{latch.Name: "true", count.Name: "1", "note": "a"}
	if got := Applied(old, nil); !maps.Equal(got, map[string]string{latch.Name: "true"}) {
		t.Errorf("left out: %v", got)
	}
	if next := map[string]string{latch.Name: "false"}; !maps.Equal(Applied(old, next), next) {
		t.Errorf("named: %v", Applied(old, next))
	}
}
