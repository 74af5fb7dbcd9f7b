package manifest

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/belay-storage/belay/internal/manifest/spelling"
)

// only refuses any field but those named, which are separated by spaces.
func (v value) only(names string) value {
	known := strings.Fields(names)
	for pair := range v.pairs() {
		key := pair[0].Value
		if slices.Contains(known, key) {
			continue
		}
		if meant := nearest(key, known); meant != "" {
			v.get(key).fail("unknown field; did you mean %s?", meant)
		} else {
			v.get(key).fail("unknown field; remove it or check its indentation (the fields here are %s)", strings.Join(known, ", "))
		}
		break
	}
	return v
}

// homes says where the fields belong that are often indented wrongly. To ignore
// one would give a workload without its volumes.
var homes = map[string]string{
	"volumes":               "the Pod's spec",
	"containers":            "the Pod's spec",
	"initContainers":        "the Pod's spec",
	"nodeName":              "the Pod's spec",
	"volumeMounts":          "a container",
	"mounts":                "a container, as volumeMounts",
	"volumeDevices":         "a container",
	"mountPath":             "an entry of volumeMounts",
	"subPath":               "an entry of volumeMounts",
	"readOnly":              "an entry of volumeMounts",
	"fsGroup":               "the Pod's spec.securityContext",
	"seLinuxOptions":        "a securityContext",
	"fsGroupChangePolicy":   "the Pod's spec.securityContext",
	"persistentVolumeClaim": "an entry of spec.volumes",
}

// among is for a structure of which belay reads only the fields named. It ignores other
// fields, unless they look like one of those misspelled or misplaced.
func (v value) among(names string) value {
	read := strings.Fields(names)
	for pair := range v.pairs() {
		key := pair[0].Value
		if slices.Contains(read, key) {
			continue
		}
		if home, misplaced := homes[key]; misplaced {
			v.get(key).fail("unknown field here; it belongs in %s", home)
		} else if meant := nearest(key, read); meant != "" {
			v.get(key).fail("unknown field; did you mean %s?", meant)
		}
		if v.err != nil {
			break
		}
	}
	return v
}

// nearest returns the name that word is most likely a misspelling of, if any.
func nearest(word string, names []string) string {
	word = strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, word)
	best, least := "", 3
	for _, name := range names {
		allowed := 2
		if len(name) < 6 {
			allowed = 1
		}
		if len(word) > len(name)+allowed || len(word) < len(name)-allowed {
			continue
		}
		if d := spelling.Distance(word, strings.ToLower(strings.ReplaceAll(name, "-", ""))); d <= allowed && d < least {
			best, least = name, d
		}
	}
	return best
}

// showKey makes a key fit for a message. It stops at a colon or an equals sign,
// since what follows is a value that lacks its space, and may be a secret.
func showKey(key string) string {
	if i := strings.IndexAny(key, ":="); i >= 0 {
		key = key[:i+1] + "..."
	}
	if key == "" || len(key) > 320 || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Sprintf("%+.64q", key)
	}
	return key
}
