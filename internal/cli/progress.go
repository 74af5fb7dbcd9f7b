package cli

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
)

// progress shows what a command waits for. On a terminal it redraws one block
// of lines; elsewhere it prints each line that is new.
type progress struct {
	out io.Writer

	mu sync.Mutex
	// pending is the last report, and shown the last that was shown.
	pending, shown []api.Pending
	muted          bool
	drawn          int
}

// begin shows reports from after a delay until end is called.
func (p *progress) begin(delay time.Duration) (end func()) {
	ended := false
	p.locked(func() { p.muted = delay > 0 })
	timer := time.AfterFunc(delay, func() {
		p.locked(func() {
			if !ended && p.muted {
				p.muted = false
				p.show()
			}
		})
	})
	return func() {
		timer.Stop()
		p.locked(func() {
			ended = true
			p.erase()
		})
	}
}

func (p *progress) locked(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fn()
}

func (p *progress) update(report api.Progress) {
	p.locked(func() {
		p.pending = report.Pending
		if !p.muted {
			p.show()
		}
	})
}

func (p *progress) show() {
	said := map[api.Pending]bool{}
	for _, item := range p.shown {
		said[item] = true
	}
	p.shown = p.pending
	if size := terminalSize(p.out); size != nil && size.Col > 1 && size.Row > 2 {
		p.draw(int(size.Col)-1, int(size.Row)-2)
		return
	}
	for _, item := range p.pending {
		if !said[item] && (item.Step != "" || item.Reason != "") {
			fmt.Fprintln(p.out, describePending(item))
		}
	}
}

// draw keeps within the screen, since the cursor cannot go back over lines that
// have wrapped or scrolled away.
func (p *progress) draw(columns, height int) {
	var lines []string
	for _, item := range p.pending[:min(height, len(p.pending))] {
		lines = append(lines, describePending(item))
	}
	if more := len(p.pending) - height; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	var out strings.Builder
	for _, line := range lines {
		out.WriteString(shorten(line, columns) + "\n")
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
