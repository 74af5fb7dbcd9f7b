package cli

import (
	"unicode"

	eastasian "golang.org/x/text/width"
)

// width is how many of a terminal's columns a clean text takes.
func width(text string) (columns int) {
	for _, r := range text {
		switch kind := eastasian.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Me):
		case kind == eastasian.EastAsianWide || kind == eastasian.EastAsianFullwidth:
			columns += 2
		default:
			columns++
		}
	}
	return columns
}

// shorten ends a text that is wider than columns with an ellipsis.
func shorten(text string, columns int) string {
	if width(text) <= columns {
		return text
	}
	for i, r := range text {
		columns -= width(string(r))
		if columns < 1 {
			return text[:i] + "…"
		}
	}
	return text
}
