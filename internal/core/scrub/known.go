package scrub

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// shortestLine keeps the braces of a JSON key file from counting as secrets.
const shortestLine = 8

// Values lists what must not be shown of a request to a driver. The settings are
// its parameters or attributes.
func Values(secrets map[string]string, mountOptions []string, settings ...map[string]string) []string {
	whole, options := slices.Collect(maps.Values(secrets)), slices.Clone(mountOptions)
	for _, set := range settings {
		for name, value := range set {
			if isSecret(name, value) {
				whole = append(whole, value)
			} else {
				options = append(options, value)
			}
		}
	}
	var values []string
	for _, value := range whole {
		values = append(values, value, strings.TrimSpace(value))
		for line := range strings.Lines(value) {
			if trimmed := strings.TrimSpace(line); len(trimmed) >= shortestLine {
				values = append(values, trimmed)
			}
		}
	}
	for _, option := range options {
		if match := urlPassword.FindStringSubmatch(option); match != nil {
			values = append(values, match[2])
		}
		// A separator may end a password or belong to it, so each reading counts.
		for _, at := range secretStart.FindAllStringIndex(option, -1) {
			rest := option[at[1]:]
			values = append(values, rest)
			for _, separators := range []string{",", ",;& \n}"} {
				if end := strings.IndexAny(rest+",", separators); end > 0 {
					values = append(values, strings.Trim(rest[:end], `"'`))
				}
			}
		}
	}
	return values
}

// spellings lists the ways in which a driver is likely to print a value.
func spellings(value string) []string {
	inner := func(quoted string) string { return quoted[1 : len(quoted)-1] }
	asJSON, _ := json.Marshal(value) // a string always encodes
	return []string{
		value, inner(strconv.Quote(value)), inner(strconv.QuoteToASCII(value)), inner(string(asJSON)),
		url.QueryEscape(value), url.PathEscape(value), base64.RawStdEncoding.EncodeToString([]byte(value)),
	}
}

// Known hides the values in a text. It marks every occurrence before it replaces any,
// since replacing one value could leave the rest of another that overlaps it.
func Known(text string, values []string) string {
	marks := make([]bool, len(text))
	for _, value := range values {
		if value == "" {
			continue
		}
		for _, spelling := range spellings(value) {
			hide(marks, text, spelling)
			hide(marks, text, Printable(spelling))
		}
	}
	var out strings.Builder
	for i := range len(text) {
		switch {
		case !marks[i]:
			out.WriteByte(text[i])
		case i == 0 || !marks[i-1]:
			out.WriteString(hidden)
		}
	}
	return out.String()
}

func hide(marks []bool, text, value string) {
	for start, marked := 0, 0; ; start++ {
		offset := strings.Index(text[start:], value)
		if offset < 0 {
			return
		}
		start += offset
		for marked = max(marked, start); marked < start+len(value); marked++ {
			marks[marked] = true
		}
	}
}

// Printable keeps a driver's text from forging log lines or steering a terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}
