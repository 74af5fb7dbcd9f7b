package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

const (
	indent      = "  "
	clusterName = "test"
)

// names maps the hashes in keys and messages to words that a reader can follow.
type names map[string]string

func (n names) learn(entry Entry) {
	switch kindOf(entry.Key) {
	case api.KindClaim:
		if claim, _ := model.Decode[model.Claim](entry.Key, entry.Value); claim != nil {
			name, short := model.VolumeName(clusterName, claim.Meta), "pvc-"+claim.Name+"-"+claim.UID
			n[name], n[layout.VolumeID("csi", name)] = short, short
			n[model.Format1VolumeName(clusterName, claim.Ref(api.KindClaim))] = "format1-" + claim.Name
		}
	case api.KindVolume:
		if volume, _ := model.Decode[model.Volume](entry.Key, entry.Value); volume != nil && !model.Provisioned(volume.Name) {
			n[SourceOf(volume).ID()] = SourceOf(volume).Handle
		}
	default:
	}
}

func (n names) shorten(text string) string {
	for hash, short := range n {
		text = strings.ReplaceAll(text, hash, short)
	}
	return text
}

func (n names) expand(text string) string {
	for hash, short := range n {
		if model.Provisioned(hash) {
			text = strings.ReplaceAll(text, short, hash)
		}
	}
	return text
}

func title(key string) string {
	switch at := model.Parse(key); {
	case key == fenceKey:
		return "fencing"
	case strings.HasPrefix(key, listingPrefix):
		return "audit"
	case strings.HasPrefix(key, volumeTopicPrefix):
		return "attachments of " + strings.TrimPrefix(key, volumeTopicPrefix)
	case at.Node != "" && at.Kind != api.KindNode:
		return at.String() + "@" + at.Node
	default:
		return at.String()
	}
}

func describeNote(note Note) string {
	var parts []string
	if note.Reason != "" {
		parts = append(parts, note.Reason)
	}
	if g := note.Growth; g != nil {
		parts = append(parts, strings.TrimSuffix(fmt.Sprintf("growth to %d is %s: %s", g.Size, g.State, g.Reason), ": "))
	}
	for _, volume := range note.Volumes {
		parts = append(parts, strings.TrimSuffix(fmt.Sprintf("volume %s at %s: %s", volume.Name, volume.Step, volume.Reason), ": "))
	}
	if len(parts) == 0 {
		return string(note.State)
	}
	if note.Refused || slices.ContainsFunc(note.Volumes, func(v model.VolumeNote) bool { return v.Refused }) {
		return "refused: " + strings.Join(parts, "; ")
	}
	return string(cmp.Or(note.State, api.StateWaiting)) + ": " + strings.Join(parts, "; ")
}

func describeStep(step Step, outcome Outcome) string {
	call := step.Call
	if call == nil {
		return step.Name
	}
	text := step.Name + ", CALLS " + cmp.Or(call.Driver, "the fence command")
	for _, detail := range [][2]string{{" on node ", call.Node}, {" for ", call.NodeID}, {" with secret ", call.Secret.Name}} {
		if detail[1] != "" && call.Driver != "" {
			text += detail[0] + detail[1]
		}
	}
	if call.Trash {
		text += ", to the trash"
	}
	if call.Fenced {
		text += ", which is off"
	}
	if outcome.Failure != nil {
		text += ": " + outcome.Failure.Message
	}
	return text
}

// describeWrite shows the fields that a write changes.
func describeWrite(key string, before, after []byte) string {
	if after == nil {
		return "- " + title(key)
	}
	old, fields, changes := flatten(before), flatten(after), []string{}
	for _, path := range slices.Sorted(maps.Keys(fields)) {
		if fields[path] != old[path] {
			changes = append(changes, path+"="+fields[path])
		}
	}
	for _, path := range slices.Sorted(maps.Keys(old)) {
		if fields[path] == "" {
			changes = append(changes, "no "+path)
		}
	}
	sign := "~ "
	if before == nil {
		sign = "+ "
	}
	return strings.TrimSpace(sign + title(key) + " " + strings.Join(changes, ", "))
}

// unshown lists the fields that only repeat an object's key, or its claim.
var unshown = []string{"name", "namespace", "kind", "created", "workload", "accessModes", "parameters"}

// flatten returns an object's fields by path. A source is shown by its name alone.
func flatten(object []byte) map[string]string {
	fields := map[string]string{}
	var walk func(path string, value json.RawMessage)
	walk = func(path string, value json.RawMessage) {
		var (
			members map[string]json.RawMessage
			items   []json.RawMessage
			at      time.Time
		)
		switch last := path[strings.LastIndex(path, ".")+1:]; {
		case slices.Contains(unshown, last):
		case last == "topology" || last == "requisite" || last == "preferred":
			fields[path] = strings.ReplaceAll(string(value), `"`, "")
		case json.Unmarshal(value, &members) == nil && (last == "source" || last == "claim" || members["kind"] != nil):
			walk(path, firstOf(members, "name", "driver"))
		case members != nil:
			if len(members) == 0 || last == "provision" {
				fields[path] = "{}"
			}
			for name, member := range members {
				walk(strings.TrimPrefix(path+"."+name, "."), member)
			}
		case json.Unmarshal(value, &items) == nil:
			for i, item := range items {
				walk(fmt.Sprintf("%s.%d", path, i), item)
			}
		case json.Unmarshal(value, &at) == nil:
			fields[path] = at.Sub(start).String()
		case string(value) != `""`:
			fields[path] = strings.Trim(string(value), `"`)
		}
	}
	if object != nil {
		walk("", object)
	}
	return fields
}

func firstOf(members map[string]json.RawMessage, first, second string) json.RawMessage {
	if members[first] != nil {
		return members[first]
	}
	return members[second]
}
