package manifest

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/belay-storage/belay/internal/core/bytesize"
)

// The functions here build the parts of a manifest. Each gives nil for a value that
// is empty, and nil is left out of whatever holds it.

// field is one key of a mapping.
type field struct {
	key   string
	value *yaml.Node
}

func mapping(fields ...field) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	for _, f := range fields {
		if f.value != nil {
			node.Content = append(node.Content, scalar(f.key), f.value)
		}
	}
	return when(len(node.Content) > 0, node)
}

// evenEmpty is for a mapping whose presence says something.
func evenEmpty(node *yaml.Node) *yaml.Node {
	if node == nil {
		return &yaml.Node{Kind: yaml.MappingNode}
	}
	return node
}

func when(condition bool, node *yaml.Node) *yaml.Node {
	if !condition {
		return nil
	}
	return node
}

// scalar writes any text, also the empty one. It quotes the words that kubectl would
// read as true or false, and what must be escaped.
func scalar(text string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	unprintable := func(r rune) bool { return !unicode.IsGraphic(r) }
	if slices.Contains([]string{"y", "n", "yes", "no", "on", "off", "<<"}, strings.ToLower(text)) || strings.ContainsFunc(text, unprintable) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

func textOf[T ~string](text T) *yaml.Node { return when(text != "", scalar(string(text))) }

func flagOf(set bool) *yaml.Node { return when(set, boolean(true)) }

func boolean(value bool) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!bool", Value: strconv.FormatBool(value)}
}

func numberOf[T int64 | uint32](n *T) *yaml.Node {
	if n == nil {
		return nil
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!int", Value: strconv.FormatInt(int64(*n), 10)}
}

func sizeOf(bytes int64) *yaml.Node { return when(bytes > 0, scalar(bytesize.Exact(bytes))) }

func listOf[T any](items []T, write func(T) *yaml.Node) *yaml.Node {
	node := &yaml.Node{Kind: yaml.SequenceNode}
	for _, item := range items {
		node.Content = append(node.Content, write(item))
	}
	return when(len(items) > 0, node)
}

func textsOf[T ~string](texts []T) *yaml.Node {
	return listOf(texts, func(text T) *yaml.Node { return scalar(string(text)) })
}

func entriesOf(entries map[string]string) *yaml.Node {
	var fields []field
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		fields = append(fields, field{key, scalar(entries[key])})
	}
	return mapping(fields...)
}
