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
	next.Held = step.Kind == Hold
	if next.Phase != model.Attached {
		next.Phase = model.Attaching
	}
	return next
}
