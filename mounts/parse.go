package mounts

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// deletedRoot ends the root of a mount whose source was unlinked. No real path
// has an empty component, so it is never part of a name.
const deletedRoot = "//deleted"

// Parse reads a table in the format of /proc/PID/mountinfo. It does not keep data.
func Parse(data []byte) (Table, error) {
	return parse(string(data))
}

func parse(text string) (Table, error) {
	const shortestLine = len("1 1 0:0 / / rw - a b rw")
	table := make(Table, 0, min(strings.Count(text, "\n")+1, len(text)/shortestLine))
	number := 0
	for line := range strings.SplitSeq(text, "\n") {
		number++
		if line == "" {
			continue
		}
		m, err := parseLine(line)
		if err != nil {
			return nil, fmt.Errorf("mount table, line %d: %w: %.200q", number, err, line)
		}
		table = append(table, m)
	}
	return table, nil
}

// parseLine splits on single spaces, because the source may be empty.
func parseLine(line string) (Mount, error) {
	var f fields
	f.rest, f.more = line, true
	var m Mount
	m.ID, m.Parent = f.number(f.next()), f.number(f.next())
	major, minor, _ := strings.Cut(f.next(), ":")
	m.Device = unix.Mkdev(uint32(f.number(major)), uint32(f.number(minor)))
	m.Root, m.Deleted = strings.CutSuffix(unescape(f.next()), deletedRoot)
	m.Path, m.Options = unescape(f.next()), f.next()
	for field := f.next(); field != "-" && f.err == nil; field = f.next() {
		switch tag, group, _ := strings.Cut(field, ":"); tag {
		case "shared":
			m.Shared = f.number(group)
		case "master":
			m.Master = f.number(group)
		case "propagate_from":
			m.PropagateFrom = f.number(group)
		case "unbindable":
			m.Unbindable = true
		}
	}
	m.Type, m.Source = unescape(f.next()), unescape(f.next())
	// Some filesystems leave spaces in their options unescaped.
	m.SuperOptions = f.rest
	f.next()
	return m, f.err
}

// fields walks a line and remembers the first fault.
type fields struct {
	rest string
	more bool
	err  error
}

func (f *fields) next() (field string) {
	if !f.more && f.err == nil {
		f.err = errors.New("too few fields")
	}
	field, f.rest, f.more = strings.Cut(f.rest, " ")
	return field
}

func (f *fields) number(field string) int {
	n, err := strconv.ParseUint(field, 10, 31)
	if err != nil && f.err == nil {
		f.err = fmt.Errorf("%.20q is not a valid number", field)
	}
	return int(n)
}

// unescape undoes the kernel's three-digit octal escapes.
func unescape(s string) string {
	if strings.IndexByte(s, '\\') < 0 {
		return s
	}
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '\\' && i+3 < len(s) {
			if n, err := strconv.ParseUint(s[i+1:i+4], 8, 8); err == nil {
				c = byte(n)
				i += 3
			}
		}
		out = append(out, c)
	}
	return string(out)
}
