// Package annotation defines the annotations that are addressed to belay. They
// are stored as text, checked when they are applied, and read through a Key.
package annotation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
)

// Rule says where an annotation may be written, and how apply treats it.
type Rule struct {
	Name string
	On   []api.Kind
	// Sticky keeps the annotation through an apply that leaves it out. It is for one
	// that a command can set, and whose loss would be a danger.
	Sticky bool
}

// Key is one of belay's annotations, with the type of its value.
type Key[T any] struct {
	Rule
	parse func(string) (T, error)
}

type row struct {
	Rule
	check func(string) error
}

var table = map[string]row{}

// define adds a row to the table. The parser's error says what to write instead.
func define[T any](rule Rule, parse func(string) (T, error)) Key[T] {
	table[rule.Name] = row{rule, func(text string) error {
		_, err := parse(text)
		return err
	}}
	return Key[T]{rule, parse}
}

// Of returns the value in the first of the sets that has one, so a claim's
// annotations go before its class's.
func (k Key[T]) Of(sets ...map[string]string) (value T, found bool) {
	for _, set := range sets {
		if text, ok := set[k.Name]; ok {
			value, err := k.parse(text)
			return value, err == nil
		}
	}
	return value, false
}

// Own reports whether an annotation is addressed to belay, however it is spelt.
func Own(name string) bool { return strings.HasPrefix(strings.ToLower(name), "belay/") }

// Known reports whether belay has such an annotation for a kind of object.
func Known(kind api.Kind, name string) bool { return slices.Contains(table[name].On, kind) }

// Check refuses an annotation that is addressed to belay and would have no effect.
func Check(kind api.Kind, name, text string) error {
	switch {
	case !Own(name):
		return nil
	case !Known(kind, name):
		return fmt.Errorf("belay has no such annotation for a %s, so it would have no effect; check its spelling, or remove it", kind)
	default:
		return table[name].check(text)
	}
}

// Applied returns the annotations of an object that had old and is applied with next.
func Applied(old, next map[string]string) map[string]string {
	applied := map[string]string{}
	for name, text := range old {
		if table[name].Sticky {
			applied[name] = text
		}
	}
	maps.Copy(applied, next)
	return applied
}
