package docker

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/belay-storage/belay/internal/core/annotation"
	"github.com/belay-storage/belay/internal/manifest"
)

// ownerOptions are belay's own, and those of the engines' local drivers. Podman sends
// UID and GID beside the o that they were written in.
var ownerOptions = []string{"owner", "uid", "gid", "UID", "GID", "o"}

// parseOwner returns the annotations that give a new volume the owner in the options.
func parseOwner(options map[string]string) (map[string]string, error) {
	user, group := cmp.Or(options["uid"], options["UID"]), cmp.Or(options["gid"], options["GID"])
	for option := range strings.FieldsFuncSeq(options["o"], func(r rune) bool { return r == ',' }) {
		switch key, value, _ := strings.Cut(option, "="); key {
		case "uid":
			user = value
		case "gid":
			group = value
		default:
			return nil, fmt.Errorf("option o takes only uid and gid, not %.64q; put mount options in a class", key)
		}
	}
	text, given := options["owner"]
	switch {
	case given && user+group != "":
		return nil, errors.New("give either the option owner, or uid and gid")
	case !given && user+group == "":
		return nil, nil
	case !given:
		text = user + ":" + group
	}
	owner, err := manifest.ParseOwner(text)
	if err != nil {
		return nil, fmt.Errorf("option owner: %w", err)
	}
	return map[string]string{annotation.Owner.Name: owner}, nil
}
