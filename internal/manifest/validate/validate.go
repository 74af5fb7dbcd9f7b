// Package validate fills in the defaults of declared objects and refuses those
// that are unsafe or can never work, whichever client they come from.
package validate

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
)

// Objects fills in defaults, drops exact repeats and checks the rest. Its error
// is an *api.Error for the first fault. A second call changes nothing.
func Objects(o *api.Objects) error {
	var c checker
	each(&c, api.KindDriver, &o.Drivers, c.driver)
	each(&c, api.KindClass, &o.Classes, c.class)
	each(&c, api.KindSecret, &o.Secrets, c.data)
	each(&c, api.KindConfigMap, &o.ConfigMaps, c.data)
	each(&c, api.KindVolume, &o.Volumes, c.volume)
	each(&c, api.KindClaim, &o.Claims, c.claim)
	each(&c, api.KindWorkload, &o.Workloads, c.workload)
	return c.result()
}

func each[T interface{ Ref(api.Kind) api.Ref }](c *checker, kind api.Kind, objects *[]T, check func(*T)) {
	var kept []T
	seen := map[api.Ref]int{}
	for _, object := range *objects {
		c.ref = api.Ref{Kind: kind}
		check(&object)
		if i, repeated := seen[object.Ref(kind)]; !repeated {
			seen[object.Ref(kind)] = len(kept)
			kept = append(kept, object)
		} else if !same(kept[i], object) {
			c.fail("metadata.name", "is declared twice, in different ways; remove or rename one")
		}
		if c.err != nil {
			return
		}
	}
	*objects = kept
}

// same compares two values as they would be stored, where an empty field and
// an absent one are alike.
func same[T any](a, b T) bool {
	x, errA := json.Marshal(a)
	y, errB := json.Marshal(b)
	return errA == nil && errB == nil && bytes.Equal(x, y)
}

// checker keeps the first fault, so that checks read as a plain list.
type checker struct {
	ref api.Ref
	err *api.Error
}

func (c *checker) fail(field, format string, args ...any) {
	if c.err == nil {
		c.err = &api.Error{Code: api.CodeInvalid, Ref: c.ref, Field: field, Message: fmt.Sprintf(format, args...)}
	}
}

func (c *checker) result() error {
	if c.err == nil {
		return nil
	}
	return c.err
}

func (c *checker) meta(m *api.Meta) {
	switch {
	case !c.ref.Kind.Namespaced():
		m.Namespace = ""
	case m.Namespace == "":
		m.Namespace = api.DefaultNamespace
	}
	c.identity(m.Ref(c.ref.Kind))
}

func oneOf[T ~string](c *checker, field string, value T, allowed ...T) {
	if slices.Contains(allowed, value) {
		return
	}
	var names []string
	for _, name := range allowed {
		if name != "" {
			names = append(names, string(name))
		}
	}
	c.fail(field, "%.64q is not supported; use one of %s", value, strings.Join(names, ", "))
}

func (c *checker) oneSource(field, choices string, set ...bool) {
	switch n := len(slices.DeleteFunc(set, func(is bool) bool { return !is })); {
	case n == 0:
		c.fail(field, "has no source; give one of %s", choices)
	case n > 1:
		c.fail(field, "has %d sources; keep one", n)
	}
}

func index(field string, i int) string { return fmt.Sprintf("%s[%d]", field, i) }
