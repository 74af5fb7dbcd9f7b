package node

import "slices"

// A driver names the node anew when the root comes up in another VM. The
// attachment is then to a machine that this is not, and only the node's
// confirmed teardown lets the controller undo it.

// misplaced reports whether the attachment is under another ID than the driver
// now gives this node, and can be given up. One that serves a workload leads to
// this machine whatever it is called, so it stays for as long as it does.
func (s situation) misplaced(r *record) bool {
	a := s.attachment
	renamed := a != nil && s.driver != nil && a.NodeID != "" && a.NodeID != s.driver.NodeID
	return renamed && (r == nil || !r.has(func(t target) bool { return t.serving }))
}

// outdated reports whether a restored store has the volume attached under an ID
// that the node has since left. The record then replaces that attachment.
func (n *Node) outdated(v *volume) bool {
	r := v.record
	return r != nil && r.NodeID != "" && r.NodeID != v.attachment.NodeID && (n.self.Reporting() || r.Standing.Store != n.storeID)
}

// vacate undoes a wanted volume whose attachment is misplaced, until its record
// ends and the hold can be given back.
func vacate(s situation, r *record) {
	if !s.misplaced(r) || !s.held() || s.firstWanted() == nil {
		return
	}
	for i := range r.Targets {
		if t := &r.Targets[i]; t.Phase.up() {
			t.Phase = undoing
		}
	}
	switch {
	case r.Stage.up():
		r.Stage = undoing
	case r.Stage == absent:
		r.Targets = slices.DeleteFunc(r.Targets, func(t target) bool { return t.Phase == absent })
	}
}
