package plan

import "github.com/belay-storage/belay/internal/core/model"

// NextAttachment returns what a Hold or a Release is to write on the named node. If
// the store has lost the attachment, it is made again from the record, as one that
// the controller must confirm.
func NextAttachment(node string, desired Desired, record *Record, step Step) model.Attachment {
	var next model.Attachment
	if desired.Attachment != nil {
		next = *desired.Attachment
	} else {
		next = model.Attachment{Node: node, Source: record.Source, NodeID: record.NodeID, Term: desired.Node.Term}
	}
	if desired.predatesMove(record) {
		next = model.Attachment{Node: node, Source: next.Source, NodeID: record.NodeID, Term: next.Term, Unsure: next.Unsure}
	}
	next.Held = step.Kind == Hold
	if next.Phase != model.Attached {
		next.Phase = model.Attaching
	}
	return next
}

// predatesMove reports whether the store's attachment is to a machine that the volume
// has since left for this one, as in a store that was restored from before the root moved.
func (d *Desired) predatesMove(record *Record) bool {
	if record == nil || record.NodeID == "" || d.Attachment == nil || d.Attachment.NodeID == "" || d.Node == nil {
		return false
	}
	return record.NodeID != d.Attachment.NodeID && record.NodeID == d.Node.Drivers[record.Source.Driver].NodeID
}

// mayPredateMove is predatesMove before the store knows this machine's ID. The record
// keeps its own ID until then.
func (v *volume) mayPredateMove() bool {
	r, a := v.record, v.Attachment
	differs := a != nil && a.NodeID != "" && r.NodeID != "" && r.NodeID != a.NodeID
	return differs && v.Driver != nil && v.Driver.NodeID == r.NodeID
}
