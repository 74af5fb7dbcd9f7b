package plan

import (
	"slices"
)

// graph says which keys each object refers to. It is how counts of users are
// derived, and how a change finds the plans that it concerns without a scan.
type graph struct {
	links  map[string][]string
	linked map[string]*referrers
}

func newGraph() graph { return graph{links: map[string][]string{}, linked: map[string]*referrers{}} }

// referrers is the set of keys that link to one. Nearly all have a few members,
// for which a map would take ten times the memory. A nil one is empty.
type referrers struct {
	// of is the one copy of the key that all links to it share.
	of   string
	few  []string
	many map[string]struct{}
}

func (r *referrers) add(key string) {
	const most = 8
	switch {
	case slices.Contains(r.few, key):
	case r.many != nil:
		r.many[key] = struct{}{}
	case len(r.few) < most:
		r.few = append(r.few, key)
	default:
		r.many = map[string]struct{}{key: {}}
	}
}

func (r *referrers) remove(key string) {
	if r != nil {
		r.few = slices.DeleteFunc(r.few, func(member string) bool { return member == key })
		delete(r.many, key)
	}
}

func (r *referrers) size() int {
	if r == nil {
		return 0
	}
	return len(r.few) + len(r.many)
}

func (r *referrers) all(yield func(string) bool) {
	if r == nil {
		return
	}
	for _, key := range r.few {
		if !yield(key) {
			return
		}
	}
	for key := range r.many {
		if !yield(key) {
			return
		}
	}
}

func (g graph) setLinks(key string, links []string) {
	for _, link := range g.links[key] {
		g.linked[link].remove(key)
		if g.linked[link].size() == 0 {
			delete(g.linked, link)
		}
	}
	if len(links) == 0 {
		delete(g.links, key)
		return
	}
	g.links[key] = links
	for i, link := range links {
		r := g.linked[link]
		if r == nil {
			r = &referrers{of: link}
			g.linked[link] = r
		}
		r.add(key)
		links[i] = r.of
	}
}

// release returns all that link to any of the keys, and removes all their links.
func (g graph) release(keys []string) []string {
	var released []string
	for _, key := range keys {
		for _, user := range g.users(key) {
			g.setLinks(user, nil)
			released = append(released, user)
		}
	}
	return released
}

// users returns the keys that link to one, sorted.
func (g graph) users(key string) []string { return slices.Sorted(g.linked[key].all) }

// closure returns the keys and all that link to them, directly or not.
func (g graph) closure(keys ...string) []string {
	seen := make(map[string]bool, len(keys))
	var all []string
	add := func(keys []string) {
		for _, key := range keys {
			if !seen[key] {
				seen[key] = true
				all = append(all, key)
			}
		}
	}
	add(keys)
	for i := 0; i < len(all); i++ {
		add(g.users(all[i]))
	}
	return all
}
