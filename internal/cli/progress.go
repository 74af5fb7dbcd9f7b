package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/belay-storage/belay/api"
)

// progress shows what a command waits for. On a terminal it redraws one block
// of lines; elsewhere it prints each line that is new.
type progress struct {
	out io.Writer
	// pending is the last report.
	pending []api.Pending
	drawn   int
}

func (p *progress) update(report api.Progress) {
	said := map[api.Pending]bool{}
	for _, item := range p.pending {
		said[item] = true
	}
	p.pending = report.Pending
	if size := terminalSize(p.out); size != nil && size.Col > 1 && size.Row > 2 {
		p.draw(int(size.Col)-1, int(size.Row)-2)
		return
	}
	for _, item := range p.pending {
		if !said[item] {
			fmt.Fprintln(p.out, describePending(item))
		}
	}
}

// draw keeps within the screen, since the cursor cannot go back over lines that
// have wrapped or scrolled away.
func (p *progress) draw(width, height int) {
	var lines []string
	for _, item := range p.pending[:min(height, len(p.pending))] {
		lines = append(lines, describePending(item))
	}
	if more := len(p.pending) - height; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	var out strings.Builder
	for _, line := range lines {
		if runes := []rune(line); len(runes) > width {
			line = string(runes[:width-1]) + "…"
		}
		out.WriteString(line + "\n")
	}
	p.erase()
	fmt.Fprint(p.out, out.String())
	p.drawn = len(lines)
}

func (p *progress) erase() {
	if p.drawn > 0 {
		fmt.Fprintf(p.out, "\r\x1b[%dA\x1b[J", p.drawn)
		p.drawn = 0
	}
}

func describePending(item api.Pending) string {
	text := item.String()
	if item.Volume != "" {
		text += ": volume " + item.Volume
	}
	if item.Step != "" {
		text += ": " + string(item.Step)
	}
	if item.Reason != "" {
		text += ": " + item.Reason
	}
	if item.Step == "" && item.Reason == "" {
		text += ": waiting"
	}
	return clean(text)
}
