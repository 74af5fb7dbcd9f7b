package manifest

import (
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// decodeJSON reads a stream of JSON values. The YAML parser cannot: it takes
// neither values that follow each other nor escaped surrogate pairs.
func decodeJSON(file, text string) ([]*yaml.Node, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	open := []*yaml.Node{{}}
	line, counted := 1, int64(0)
	for {
		token, err := decoder.Token()
		line += strings.Count(text[counted:decoder.InputOffset()], "\n")
		counted = decoder.InputOffset()
		switch {
		case errors.Is(err, io.EOF) && len(open) == 1:
			return open[0].Content, nil
		case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
			return nil, at(file, line, invalid("not valid JSON: the file ends too soon; check that it was saved whole"))
		case err != nil:
			// The decoder's own message quotes input, which may be a secret.
			return nil, at(file, line, invalid("not valid JSON; check the commas, quotes and brackets here"))
		case token == json.Delim('}') || token == json.Delim(']'):
			open = open[:len(open)-1]
			continue
		}
		node, container := jsonNode(token), open[len(open)-1]
		node.Line = line
		container.Content = append(container.Content, node)
		if node.Kind != yaml.ScalarNode {
			open = append(open, node)
			if len(open) > maxDepth+1 {
				return nil, at(file, line, errTooDeep())
			}
		}
	}
}

func jsonNode(token json.Token) *yaml.Node {
	switch token := token.(type) {
	case json.Delim:
		if token == '{' {
			return &yaml.Node{Kind: yaml.MappingNode, Tag: "!!map"}
		}
		return &yaml.Node{Kind: yaml.SequenceNode, Tag: "!!seq"}
	case string:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: token}
	case json.Number:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!float", Value: token.String()}
	case bool:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!bool", Value: strconv.FormatBool(token)}
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	}
}
