package sim

import (
	"reflect"
	"slices"
	"strings"
)

// checkNothingRemembered runs once every object is deleted. A planner that
// still has one in an index would grow for as long as its process lives.
func (w *world) checkNothingRemembered() {
	for _, m := range w.machines {
		found := w.remembered("node", reflect.ValueOf(m.process.node))
		if t := m.process.term; t != nil && t == w.store.leader {
			found = append(found, w.remembered("controller", reflect.ValueOf(t.controller))...)
		}
		slices.Sort(found)
		if len(found) > 0 {
			w.violate(nothingLeaks, "%s still has in memory %s", m.name, strings.Join(found, ", "))
		}
	}
}

// remembered lists the keys, in the maps of a planner's fields, of things that are gone.
func (w *world) remembered(path string, v reflect.Value) (found []string) {
	v = reflect.Indirect(v)
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			// These lead to what the planner shares with others.
			if name := v.Type().Field(i).Name; name != "config" && name != "engine" {
				found = append(found, w.remembered(path+"."+name, v.Field(i))...)
			}
		}
	case reflect.Map:
		for _, key := range v.MapKeys() {
			if !w.lasts(key.String()) {
				found = append(found, path+"["+key.String()+"]")
			}
		}
	default:
	}
	return found
}

// lasts reports whether a key is in the store, or names a machine or a driver.
func (w *world) lasts(key string) bool {
	name := key[strings.LastIndex(key, "/")+1:]
	return w.store.has(key) ||
		slices.ContainsFunc(w.machines, func(m *machine) bool { return m.name == name }) ||
		slices.ContainsFunc(w.backend.kinds, func(k *kind) bool { return k.Name == name })
}
