//go:build system

package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

type process struct {
	pid, parent int
	name        string
	zombie      bool
	// cpu includes that of the children which it has waited for.
	cpu time.Duration
}

// processes lists those of the sandbox.
func processes() []process {
	const tick = 10 * time.Millisecond
	var all []process
	files, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, file := range files {
		stat, err := os.ReadFile(file)
		if err != nil {
			continue // it has ended
		}
		pid, rest, _ := strings.Cut(string(stat), " (")
		name, rest, _ := strings.Cut(rest, ") ")
		fields := strings.Fields(rest)
		p := process{pid: number(pid), parent: number(fields[1]), name: name, zombie: fields[0] == "Z"}
		for _, ticks := range fields[11:15] {
			p.cpu += time.Duration(number(ticks)) * tick
		}
		all = append(all, p)
	}
	return all
}

func number(text string) int {
	n, _ := strconv.Atoi(text) // the kernel wrote it
	return n
}

func cpuUsed() (total time.Duration) {
	for _, p := range processes() {
		total += p.cpu
	}
	return total
}

// helper returns the ID of serve's helper process, or zero if it has none just now.
func (r *rig) helper() int {
	for _, p := range processes() {
		if p.parent == r.server.Pid && p.name == "belay-helper" && !p.zombie {
			return p.pid
		}
	}
	return 0
}

// valueOf finds the number that follows a word at the start of a line.
func valueOf(text, word string) (int, error) {
	_, rest, _ := strings.Cut(text, "\n"+word)
	var value float64
	if _, err := fmt.Sscan(rest, &value); err != nil {
		return 0, fmt.Errorf("read %s: %w", word, err)
	}
	return int(value), nil
}

func procStatus(pid int, field string) (int, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	return valueOf(string(text), field+":")
}

func descriptors(pid int) (int, error) {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	return len(entries), err
}
