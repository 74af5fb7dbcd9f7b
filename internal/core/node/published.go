package node

// Publication is one of the places where a volume was verified.
type Publication struct {
	Expectation
	Staged bool
	// Trouble is what the last probe found wrong there, if that keeps it from use.
	Trouble string
}

// Published returns where a volume is mounted for a workload, if it is.
func (n *Node) Published(id string) (found Publication, ok bool) {
	v := n.volumes[id]
	if v == nil || v.record == nil {
		return found, false
	}
	for _, t := range v.record.Targets {
		if t.Filesystem == (Filesystem{}) || !t.Phase.up() {
			continue
		}
		found, ok = Publication{Expectation: t.expectation(id, v.record), Staged: v.record.Stages}, true
		if found.Filesystem = t.Filesystem; t.health == Healthy || t.health == TurnedReadOnly {
			break
		}
		found.Trouble = t.detail
	}
	return found, ok
}
