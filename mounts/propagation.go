package mounts

import "fmt"

// Reason says why a mount would not propagate.
type Reason string

// The reasons that a [PropagationError] gives.
const (
	// Unrelated means that the target is not the same directory as the path.
	Unrelated Reason = "unrelated"
	// NotShared means that the hop holds the path, and sends nothing.
	NotShared Reason = "not-shared"
	// OneWay means that the hop is a slave: mounts flow from the target to the
	// path, and not back.
	OneWay Reason = "one-way"
	// Disconnected means that the hop holds the target, or is a master of the
	// mount that does, and receives nothing from the path.
	Disconnected Reason = "disconnected"
	// MasterUnseen means that the answer is unknown: the hop is a slave of a
	// peer group that has no member in the scan.
	MasterUnseen Reason = "master-unseen"
)

// PropagationError names the hop at which a mount would stop.
type PropagationError struct {
	Reason Reason
	Hop    Entry
}

func (e *PropagationError) Error() string {
	m := e.Hop.Mount
	var why string
	switch {
	case e.Reason == Unrelated:
		why = fmt.Sprintf("shows %s of %s, so the target is another directory", m.Root, m.Source)
	case e.Reason == NotShared:
		why = "is not shared, so mounts made on it go nowhere; make it shared, then bind it again"
	case e.Reason == OneWay:
		why = "is a slave, which sends nothing to its master; bind it again with shared propagation"
	case e.Reason == MasterUnseen:
		why = fmt.Sprintf("is a slave of peer group %d, which cannot be seen from here; look from the host, as root", m.Master)
	case m.Shared == 0:
		why = "is private, so it receives no mounts; bind it again with slave or shared propagation"
	default:
		why = fmt.Sprintf("is in peer group %d, which receives nothing from the source; bind it again from there", m.Shared)
	}
	where := ""
	if ns := e.Hop.Namespace; ns != nil && !ns.Self && len(ns.Processes) > 0 {
		where = " in the namespace of " + ns.Processes[0].String()
	}
	return fmt.Sprintf("the mount at %s%s %s", m.Path, where, why)
}

// Propagates returns nil if a mount made on path in one namespace would appear
// on target in another, or in the same one. If not, the error is a
// [*PropagationError], unless a path is on no mount of its table. [Table.Paths]
// finds the targets that are worth asking about.
//
// The two namespaces need not come from the scan, which supplies the masters
// that lie between them.
func (s *Scan) Propagates(from *Namespace, path string, to *Namespace, target string) error {
	source, place, err := locate(from, path)
	if err != nil {
		return err
	}
	receiver, targetPlace, err := locate(to, target)
	if err != nil {
		return err
	}
	switch {
	case place != targetPlace || source.Mount.Deleted != receiver.Mount.Deleted:
		return &PropagationError{Unrelated, receiver}
	case source.Mount.ID == receiver.Mount.ID:
		return nil
	}
	groups := peerGroups{}
	groups.add(to)
	groups.add(from)
	for i := range s.Namespaces {
		groups.add(&s.Namespaces[i])
	}
	last, reached := groups.climb(receiver, source.Mount.Shared)
	if reached {
		return nil
	}
	if slave, reversed := groups.climb(source, receiver.Mount.Shared); reversed {
		return &PropagationError{OneWay, slave}
	}
	switch {
	case source.Mount.Shared == 0:
		return &PropagationError{NotShared, source}
	case last.Mount.Master != 0:
		return &PropagationError{MasterUnseen, last}
	default:
		return &PropagationError{Disconnected, last}
	}
}

func locate(ns *Namespace, path string) (Entry, Place, error) {
	m, ok := ns.Mounts.Holding(path)
	if !ok {
		return Entry{}, Place{}, fmt.Errorf("no mount in the table holds %q; give an absolute path", path)
	}
	place, _ := m.Place(path)
	return Entry{ns, m}, place, nil
}

// peerGroups keeps one member of each group: peers have the same master.
type peerGroups map[int]Entry

func (g peerGroups) add(ns *Namespace) {
	for _, m := range ns.Mounts {
		if _, known := g[m.Shared]; m.Shared != 0 && !known {
			g[m.Shared] = Entry{ns, m}
		}
	}
}

// climb follows masters from e. It returns the mount that receives directly from
// the group, or else the first whose master is unseen, or else the topmost.
func (g peerGroups) climb(e Entry, group int) (last Entry, reached bool) {
	var beforeGap *Entry
	// The bound ends a cycle, which tables read at different times can form.
	for range len(g) + 1 {
		m := e.Mount
		if group != 0 && (m.Shared == group || m.Master == group || m.PropagateFrom == group) {
			return e, true
		}
		next, ok := g[m.Master]
		if !ok {
			if m.Master != 0 && beforeGap == nil {
				beforeGap = &Entry{e.Namespace, m}
			}
			next, ok = g[m.PropagateFrom]
			if !ok {
				break
			}
		}
		e = next
	}
	if beforeGap != nil {
		return *beforeGap, false
	}
	return e, false
}
