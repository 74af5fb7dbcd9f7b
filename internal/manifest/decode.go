package manifest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

const byteOrderMark = "\uFEFF"

// decode returns the documents of a file that are not empty, as plain trees:
// with no alias, merge or repeated key, and within the limits.
func decode(file string, data []byte) ([]*yaml.Node, error) {
	text, err := decodeText(file, data)
	if err != nil {
		return nil, err
	}
	documents, err := decodeSyntax(file, text)
	if err != nil {
		return nil, err
	}
	e := expander{file: file}
	var plain []*yaml.Node
	for _, document := range documents {
		document, err = e.expand(document, 0, 0)
		if err != nil {
			return nil, err
		}
		if !isNull(document) {
			plain = append(plain, document)
		}
	}
	return plain, nil
}

// decodeText returns UTF-8 whose lines end in a line feed alone.
func decodeText(file string, data []byte) (string, error) {
	if order := utf16Order(data); order != nil {
		var whole bool
		data, whole = fromUTF16(data, order)
		if !whole {
			return "", at(file, 1+bytes.Count(data, []byte("\n")), invalid("the text is not valid UTF-16; save the file as UTF-8"))
		}
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	// Files that were joined with cat have a mark at the start of each.
	text = strings.TrimLeft(strings.ReplaceAll(text, "\n"+byteOrderMark, "\n"), byteOrderMark)
	number := 0
	for line := range strings.Lines(text) {
		number++
		if !utf8.ValidString(line) || strings.ContainsFunc(line, isControl) {
			return "", at(file, number, invalid("the line has a control character, or is not UTF-8; save the file as plain UTF-8 text"))
		}
	}
	return text, nil
}

func isControl(r rune) bool { return r < ' ' && r != '\t' && r != '\n' }

// utf16Order knows UTF-16 by its mark, or by the NUL in a first ASCII character.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
		return nil
	case data[0] == 0xFF && data[1] == 0xFE, data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case data[0] == 0xFE && data[1] == 0xFF, data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	default:
		return nil
	}
}

// fromUTF16 stops at a fault. A substitute character would change a secret.
func fromUTF16(data []byte, order binary.ByteOrder) (text []byte, whole bool) {
	for ; len(data) >= 2; data = data[2:] {
		r := rune(order.Uint16(data))
		if utf16.IsSurrogate(r) {
			data = data[2:]
			if len(data) < 2 {
				return text, false
			}
			r = utf16.DecodeRune(r, rune(order.Uint16(data)))
			if r == utf8.RuneError {
				return text, false
			}
		}
		text = utf8.AppendRune(text, r)
	}
	return text, len(data) == 0
}

func decodeSyntax(file, text string) ([]*yaml.Node, error) {
	start := strings.TrimLeft(text, "[{ \t\n")
	if opening := text[:len(text)-len(start)]; !strings.ContainsAny(opening, "[{") || !strings.HasPrefix(start, `"`) {
		return decodeYAML(file, text)
	}
	documents, err := decodeJSON(file, text)
	if err != nil {
		// YAML's flow style can start just as JSON does.
		if documents, yamlErr := decodeYAML(file, text); yamlErr == nil {
			return documents, nil
		}
	}
	return documents, err
}

func decodeYAML(file, text string) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, yamlError(file, text, err)
		}
		documents = append(documents, document.Content...)
	}
}

// yamlError rewords the parser's error, which has its line only in its text.
func yamlError(file, text string, err error) error {
	problem, line := strings.TrimPrefix(err.Error(), "yaml: "), 1
	if rest, ok := strings.CutPrefix(problem, "line "); ok {
		number, rest, _ := strings.Cut(rest, ": ")
		if n, err := strconv.Atoi(number); err == nil {
			problem, line = rest, n
		}
	}
	// This is the one error that quotes input: perhaps a password that starts with '*'.
	if rest, ok := strings.CutPrefix(problem, "unknown anchor '"); ok {
		name, _, _ := strings.Cut(rest, "'")
		before, _, _ := strings.Cut(text, "*"+name)
		return at(file, lineAfter(before), invalid("an alias names no anchor; put a value that starts with '*' in quotes"))
	}
	if strings.Contains(problem, "max depth") {
		return at(file, line, errTooDeep())
	}
	return at(file, line, invalid("not valid YAML: %s; %s", problem, syntaxAdvice(text, line)))
}

// syntaxAdvice looks around a fault for what copying and pasting leave behind.
func syntaxAdvice(text string, fault int) string {
	number := 0
	for line := range strings.Lines(text) {
		number++
		content := strings.TrimLeft(line, " ")
		switch {
		case number < fault-2 || number > fault+2:
		case strings.HasPrefix(content, "\t"):
			return fmt.Sprintf("indent line %d with spaces, not tabs", number)
		case strings.HasPrefix(content, "```"):
			return "remove the ``` lines that Markdown puts around code"
		case strings.HasPrefix(content, "//"):
			return fmt.Sprintf("remove the // comment on line %d", number)
		case strings.Contains(content, "\u00A0"):
			return fmt.Sprintf("replace the no-break space on line %d with a plain one", number)
		}
	}
	return "check the indentation and quotes here and in the lines that follow"
}

func lineAfter(text string) int { return 1 + strings.Count(text, "\n") }
