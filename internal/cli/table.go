package cli

import (
	"io"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
)

const (
	green  = "\x1b[32m"
	yellow = "\x1b[33m"
	red    = "\x1b[31m"
	plain  = "\x1b[0m"
)

// colours is applied to the columns STATE and STEP.
var colours = map[string]string{
	string(api.StateReady):     green,
	string(api.StateBound):     green,
	string(api.StateAvailable): green,
	string(api.StateWaiting):   yellow,
	string(api.StateDeleting):  yellow,
	string(api.StateDrained):   yellow,
	string(api.StateUnknown):   red,
	string(api.StateFenced):    red,
}

// table prints rows in aligned columns. It can be flushed more than once, and
// its columns then only widen.
type table struct {
	header []string
	indent string
	// follow keeps a last column that is empty so far.
	follow bool

	rows   [][]string
	widths []int
}

func newTable(header ...string) *table { return &table{header: header} }

// add takes one cell for each column.
func (t *table) add(cells ...string) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = clean(cell)
	}
	t.rows = append(t.rows, row)
}

// flush prints the rows added since the last flush, the first time under the
// header. A last column with nothing in it is left out.
func (t *table) flush(w io.Writer) error {
	rows := t.rows
	t.rows = nil
	if len(rows) == 0 {
		return nil
	}
	last := len(t.header) - 1
	if t.widths == nil {
		t.widths = make([]int, len(t.header))
		header := slices.Clone(t.header)
		if !t.follow && !slices.ContainsFunc(rows, func(row []string) bool { return row[last] != "" }) {
			header[last] = ""
		}
		rows = append([][]string{header}, rows...)
	}
	for _, row := range rows {
		for i, cell := range row {
			t.widths[i] = max(t.widths[i], width(cell))
		}
	}
	var out strings.Builder
	colour := colourful(w)
	for _, row := range rows {
		out.WriteString(t.format(row, colour) + "\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func (t *table) format(row []string, colour bool) string {
	line := t.indent
	for i, cell := range row {
		// A dash keeps the columns countable by awk.
		if cell == "" && i < len(row)-1 {
			cell = "-"
		}
		padding := strings.Repeat(" ", t.widths[i]-width(cell)+3)
		if code := colours[cell]; colour && code != "" && (t.header[i] == "STATE" || t.header[i] == "STEP") {
			cell = code + cell + plain
		}
		line += cell + padding
	}
	return strings.TrimRight(line, " ")
}
