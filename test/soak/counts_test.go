//go:build system

package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// counts says how often each thing was done, by group.
type counts struct {
	mutex sync.Mutex
	of    map[string]map[string]int
}

func (c *counts) add(group, what string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.of == nil {
		c.of = map[string]map[string]int{}
	}
	if c.of[group] == nil {
		c.of[group] = map[string]int{}
	}
	c.of[group][what]++
}

func (c *counts) String() string {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	var text strings.Builder
	for _, group := range slices.Sorted(maps.Keys(c.of)) {
		var parts []string
		for _, what := range slices.Sorted(maps.Keys(c.of[group])) {
			parts = append(parts, fmt.Sprint(c.of[group][what], " ", what))
		}
		fmt.Fprintf(&text, "%s: %s\n", group, strings.Join(parts, ", "))
	}
	return text.String()
}
