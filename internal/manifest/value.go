package manifest

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/bytesize"
)

const maxEntries = 10_000

// reading is the translation of one object. It keeps the first fault, after
// which values read as empty, so that a translation is a plain list of fields.
type reading struct {
	*source
	set *Set
	ref api.Ref
	err error
}

// value is a place in a manifest. Its node is nil if nothing is written there.
type value struct {
	*reading
	node  *yaml.Node
	field string
}

func (v value) fail(format string, args ...any) {
	if v.err == nil {
		refusal := invalid(format, args...)
		refusal.Ref, refusal.Field = v.ref, v.field
		v.err = fmt.Errorf("%s: %w", v.position(v.field), refusal)
	}
}

func (v value) notice(format string, args ...any) {
	v.set.Notices = append(v.set.Notices, v.position(v.field)+": "+fmt.Sprintf(format, args...))
}

// standsFor records that package validate calls this value by another name.
func (v value) standsFor(field string) { v.spelled[field] = v.field }

func (v value) present() bool { return v.node != nil && !isNull(v.node) }

// is reports whether there is a value of that kind, and refuses one of another.
func (v value) is(kind yaml.Kind) bool {
	if v.err != nil || !v.present() {
		return false
	}
	if v.node.Kind != kind {
		names := map[yaml.Kind]string{yaml.ScalarNode: "a single value", yaml.SequenceNode: "a list", yaml.MappingNode: "a mapping of keys to values"}
		v.fail("must be %s, not %s; check the indentation, dashes and colons", names[kind], names[v.node.Kind])
	}
	return v.err == nil
}

func (v value) child(field string, line int, node *yaml.Node) value {
	if node != nil {
		v.lines[field] = line
	}
	return value{v.reading, node, field}
}

func (v value) pairs() iter.Seq[[]*yaml.Node] {
	if !v.is(yaml.MappingNode) {
		return slices.Chunk([]*yaml.Node(nil), 2)
	}
	return slices.Chunk(v.node.Content, 2)
}

func (v value) lookUp(key, field string) value {
	for pair := range v.pairs() {
		if pair[0].Value == key {
			return v.child(field, pair[0].Line, pair[1])
		}
	}
	return v.child(field, 0, nil)
}

// get returns a field of a structure.
func (v value) get(name string) value {
	return v.lookUp(name, strings.TrimPrefix(v.field+"."+showKey(name), "."))
}

// entry returns one entry of a mapping whose keys are the user's.
func (v value) entry(key string) value { return v.lookUp(key, v.entryField(key)) }

func (v value) entryField(key string) string { return v.field + "[" + showKey(key) + "]" }

func (v value) entries() iter.Seq2[string, value] {
	return func(yield func(string, value) bool) {
		for pair := range v.pairs() {
			key := pair[0].Value
			if v.err != nil || !yield(key, v.child(v.entryField(key), pair[0].Line, pair[1])) {
				return
			}
		}
	}
}

func (v value) list() []value {
	if !v.is(yaml.SequenceNode) {
		return nil
	}
	if len(v.node.Content) > maxEntries {
		v.fail("has more than the limit of %d entries; split it", maxEntries)
		return nil
	}
	items := make([]value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v.child(v.field+"["+strconv.Itoa(i)+"]", node.Line, node)
	}
	return items
}

// text takes a number or a date as it is written, so 0123 stays 0123.
func (v value) text() string {
	if v.node != nil && isMarkup(v.node) {
		v.fail("is a YAML tag or anchor; put a value that starts with '!' or '&' in quotes")
	}
	if !v.is(yaml.ScalarNode) {
		return ""
	}
	return v.node.Value
}

// isMarkup spots a password such as !abc or &abc, which YAML reads as empty.
func isMarkup(n *yaml.Node) bool {
	if n.Style&yaml.TaggedStyle != 0 {
		return !slices.Contains([]string{"!!str", "!!int", "!!bool", "!!null"}, n.Tag)
	}
	return n.Anchor != "" && n.Value == "" && isNull(n)
}

func (v value) required() string {
	text := v.text()
	if text == "" {
		v.fail("is required")
	}
	return text
}

func (v value) texts() []string {
	var texts []string
	for _, item := range v.list() {
		texts = append(texts, item.text())
	}
	return texts
}

func (v value) textMap() map[string]string {
	var texts map[string]string
	for key, entry := range v.entries() {
		if texts == nil {
			texts = map[string]string{}
		}
		texts[key] = entry.text()
	}
	return texts
}

func (v value) oneOf(allowed ...string) string {
	text := v.text()
	if text != "" && !slices.Contains(allowed, text) {
		v.fail("%.64q is not supported; use %s", text, strings.Join(allowed, " or "))
	}
	return text
}

// flag takes the words of YAML 1.1 too, as kubectl does.
func (v value) flag() bool {
	switch strings.ToLower(v.text()) {
	case "true", "yes", "y", "on":
		return true
	case "", "false", "no", "n", "off":
	default:
		v.fail("must be true or false")
	}
	return false
}

// number reads a leading zero as octal, as kubectl does.
func (v value) number() *int64 {
	if !v.present() {
		return nil
	}
	n, err := strconv.ParseInt(strings.TrimSuffix(v.text(), ".0"), 0, 32)
	if err != nil || n < 0 {
		v.fail("must be a whole number from 0 to 2147483647")
	}
	return &n
}

func (v value) size() int64 {
	if !v.present() {
		return 0
	}
	size, err := bytesize.Parse(v.text())
	if err != nil {
		v.fail("%v", err)
	}
	return size
}

// unsupported refuses a field that belay would otherwise silently not honour.
func (v value) unsupported(advice string) {
	if v.present() && (v.node.Value != "" || len(v.node.Content) > 0) {
		v.fail("is not supported; %s", advice)
	}
}
