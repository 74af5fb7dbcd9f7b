package docker

import (
	"fmt"
	"maps"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/annotation"
)

// growOptions are annotations of the claim, without their prefix.
var growOptions = []string{"grow-at", "grow-limit"}

// parseAnnotations returns the annotations that the options ask for.
func parseAnnotations(options map[string]string) (map[string]string, error) {
	annotations := map[string]string{}
	for _, key := range growOptions {
		value, given := options[key]
		if !given {
			continue
		}
		if err := annotation.Check(api.KindClaim, "belay/"+key, value); err != nil {
			return nil, fmt.Errorf("option %s: %w", key, err)
		}
		annotations["belay/"+key] = value
	}
	owner, err := parseOwner(options)
	maps.Copy(annotations, owner)
	return annotations, err
}
