package manifest

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/belay-storage/belay/internal/core/bytesize"
)

const (
	maxDepth = 100
	// maxExpansion bounds what aliases add to a file, each value counting as
	// its text and nodeCost more.
	maxExpansion = 4 << 20
	nodeCost     = 32
)

func errTooDeep() error {
	return invalid("values are nested more than %d deep, or an alias contains itself; flatten them", maxDepth)
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// expander replaces the aliases and merges of one file.
type expander struct {
	file string
	cost int
}

// expand returns n as a plain tree. Within an alias, aliasLine is where the
// outermost one was written.
func (e *expander) expand(n *yaml.Node, depth, aliasLine int) (*yaml.Node, error) {
	if aliasLine != 0 {
		e.cost += nodeCost + len(n.Value)
		if e.cost > maxExpansion {
			return nil, at(e.file, aliasLine, invalid("aliases expand to more than the limit of %s; use fewer, or split the file", bytesize.Format(maxExpansion)))
		}
	}
	switch {
	case depth > maxDepth:
		return nil, at(e.file, n.Line, errTooDeep())
	case n.Kind == yaml.ScalarNode:
		return n, nil
	case n.Kind == yaml.AliasNode:
		if aliasLine == 0 {
			aliasLine = n.Line
		}
		return e.expand(n.Alias, depth, aliasLine)
	}
	plain := &yaml.Node{Kind: n.Kind, Line: n.Line, Content: make([]*yaml.Node, len(n.Content))}
	for i, child := range n.Content {
		var err error
		plain.Content[i], err = e.expand(child, depth+1, aliasLine)
		if err != nil {
			return nil, err
		}
	}
	if n.Kind == yaml.MappingNode {
		return plain, e.merge(plain)
	}
	return plain, nil
}

// merge refuses repeated keys, and replaces "<<" with the entries that it adds.
func (e *expander) merge(n *yaml.Node) error {
	var own, merged []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := pair[0], pair[1]
		first, repeated := lines[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			return at(e.file, key.Line, invalid("a key is not plain text; if this is a template, render it first"))
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.Tag == "!!merge":
			merged = append(merged, value)
		case repeated && key.Value == "apiVersion", repeated && key.Value == "kind":
			return at(e.file, key.Line, invalid("%s: is already set on line %d; put a line of --- between objects", key.Value, first))
		case repeated:
			return at(e.file, key.Line, invalid("%s: is already set on line %d; keep one", showKey(key.Value), first))
		default:
			lines[key.Value] = key.Line
			own = append(own, key, value)
		}
	}
	for _, other := range merged {
		if other.Kind != yaml.MappingNode {
			return at(e.file, other.Line, invalid("<< can merge only mappings; give it an alias of one"))
		}
		for pair := range slices.Chunk(other.Content, 2) {
			if _, set := lines[pair[0].Value]; !set {
				lines[pair[0].Value] = pair[0].Line
				own = append(own, pair...)
			}
		}
	}
	n.Content = own
	return nil
}
