package controller

import (
	"maps"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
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
	if r != nil && !slices.ContainsFunc(r.few, func(key string) bool { return !yield(key) }) {
		maps.Keys(r.many)(yield)
	}
}

// A topic is linked to like a key, and has no object.
const (
	unboundTopic   = "#unbound"   // claims without a volume
	availableTopic = "#available" // volumes that any claim may bind
	defaultTopic   = "#default"   // the class of claims that name none
	reportingTopic = "#reporting" // nodes that have yet to state their holds
)

func volumeTopic(id string) string          { return "#volume/" + id }
func driverTopic(name string) string        { return "#driver/" + name }
func keptForTopic(claim api.Ref) string     { return "#kept/" + claimKey(claim) }
func slotsTopic(node, driver string) string { return "#slots/" + node + "/" + driver }

func settingsKey(name string) string { return model.Key(api.Ref{Kind: api.KindDriver, Name: name}) }
func volumeKey(name string) string   { return model.Key(api.Ref{Kind: api.KindVolume, Name: name}) }

func claimKey(ref api.Ref) string {
	ref.Kind = api.KindClaim
	return model.Key(ref)
}

func secretKeys(refs ...api.Ref) []string {
	var keys []string
	for _, ref := range refs {
		if ref.Kind = api.KindSecret; ref.Name != "" {
			keys = append(keys, model.Key(ref))
		}
	}
	return keys
}

// credentialTopic stands for a secret that drivers are given. It is apart from
// the secret's key so that each of its many users' changes does not list the rest.
func credentialTopic(secretKey string) string { return "#credential/" + secretKey }

func credentialTopics(refs ...api.Ref) []string {
	topics := secretKeys(refs...)
	for i, key := range topics {
		topics[i] = credentialTopic(key)
	}
	return topics
}

func (g graph) setLinks(key string, links []string) {
	for _, link := range g.links[key] {
		if g.linked[link].remove(key); g.linked[link].size() == 0 {
			delete(g.linked, link)
		}
	}
	if g.links[key] = links; len(links) == 0 {
		delete(g.links, key)
	}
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

func (g graph) users(key string) []string { return slices.Sorted(g.linked[key].all) }

// closure returns the keys and all that link to them, directly or not.
func (g graph) closure(keys ...string) []string {
	seen := make(map[string]bool, len(keys))
	var all []string
	add := func(keys []string) {
		for _, key := range keys {
			if !seen[key] {
				seen[key], all = true, append(all, key)
			}
		}
	}
	add(keys)
	for i := 0; i < len(all); i++ {
		add(g.users(all[i]))
	}
	return all
}

func workloadLinks(w *api.Workload) []string {
	links := []string{model.NodeKey(w.Spec.Node)}
	for _, volume := range w.Spec.Volumes {
		switch from, files := filesOf(w, volume); {
		case files != nil:
			links = append(links, model.Key(from))
		case volume.Claim != "":
			links = append(links, claimKey(api.Ref{Namespace: w.Namespace, Name: volume.Claim}))
		case volume.CSI != nil:
			links = append(links, driverTopic(volume.CSI.Driver))
			links = append(links, secretKeys(api.Ref{Namespace: w.Namespace, Name: volume.CSI.Secret})...)
		}
	}
	return links
}

func claimLinks(c *model.Claim) []string {
	if c.Volume == "" {
		return []string{unboundTopic}
	}
	return []string{volumeKey(c.Volume)}
}

func volumeLinks(v *model.Volume) []string {
	source := sourceOf(v)
	links := []string{driverTopic(source.Driver)}
	if v.Provision == nil {
		links = append(links, volumeTopic(source.ID()))
	}
	if v.Provision != nil || v.Destroy || bound(v) && v.Spec.Reclaim == api.Delete {
		links = append(links, credentialTopics(source.Secrets.Provision)...)
	}
	switch {
	case bound(v):
	case v.Claim.Name != "":
		links = append(links, keptForTopic(v.Claim))
	case v.Retained: // nobody knows whose it is, so only a claim that names it may have it
	case v.Spec.ReservedFor.Name != "":
		links = append(links, keptForTopic(v.Spec.ReservedFor))
	default:
		links = append(links, availableTopic)
	}
	return links
}

func classLinks(c *api.Class) []string {
	if c.Spec.Default {
		return []string{defaultTopic}
	}
	return nil
}

func nodeLinks(n *model.Node) []string {
	if n.Reporting() && !n.OffInEpoch() && n.Deleted.IsZero() {
		return []string{reportingTopic}
	}
	return nil
}

func assignmentLinks(a *model.Assignment) []string {
	links := []string{model.Key(a.Workload), model.NodeKey(a.Node)}
	for _, use := range a.Uses {
		secrets := use.Source.Secrets
		links = append(links, volumeTopic(use.Source.ID()))
		links = append(links, credentialTopics(secrets.Attach, secrets.Stage, secrets.Publish)...)
		if !use.Source.Traits().NodeLocal {
			links = append(links, driverTopic(use.Source.Driver))
		}
	}
	return links
}

func attachmentLinks(a *model.Attachment) []string {
	links := []string{volumeTopic(a.Source.ID()), model.NodeKey(a.Node), driverTopic(a.Source.Driver)}
	if !a.Source.Inline() {
		links = append(links, slotsTopic(a.Node, a.Source.Driver))
	}
	return append(links, credentialTopics(a.Source.Secrets.Attach)...)
}

func tombstoneLinks(t *model.Tombstone) []string {
	return []string{volumeTopic(t.Source.ID()), driverTopic(t.Source.Driver)}
}

// alsoAffected returns what a change concerns besides the objects that link to
// it: those that wait for something which they do not name.
func (v *view) alsoAffected(entry store.Entry) []string {
	switch at := model.Parse(entry.Key); at.Kind {
	case api.KindClass:
		return []string{unboundTopic}
	case api.KindNode:
		if v.present == nil {
			return []string{unboundTopic}
		}
		return []string{unboundTopic, fenceKey}
	case api.KindSecret:
		return []string{credentialTopic(entry.Key)}
	case api.KindDriver:
		return []string{driverTopic(at.Name)}
	case api.KindVolume:
		if volume := v.volumes[entry.Key]; volume == nil || !bound(volume) {
			return []string{unboundTopic}
		}
	}
	return nil
}
