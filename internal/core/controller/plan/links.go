package plan

import (
	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// An object links to the keys and topics that its plan reads, and is planned again
// when one of those changes.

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
	source := SourceOf(v)
	links := []string{driverTopic(source.Driver)}
	if class := v.Spec.Class; class != "" && class != api.ClassDir && class != api.ClassDisk { // those two never change
		links = append(links, classTopic(class))
	}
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
	case v.ClaimLost:
		links = append(links, claimLostTopic)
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
		links = append(links, volumeTopic(use.Source.ID()))
		links = append(links, credentialTopics(use.Source.Secrets.Attach)...)
		links = append(links, credentialTopics(nodeSecrets(use)...)...)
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
func (v *View) alsoAffected(key string) []string {
	switch kindOf(key) {
	case api.KindClass:
		return []string{unboundTopic, classTopic(model.Parse(key).Name)}
	case kindMember:
		return []string{unboundTopic}
	case api.KindNode:
		if v.present == nil {
			return []string{unboundTopic}
		}
		return []string{unboundTopic, fenceKey}
	case api.KindSecret:
		return []string{credentialTopic(key)}
	case api.KindDriver:
		return []string{driverTopic(model.Parse(key).Name)}
	case api.KindVolume:
		if volume := v.volumes.get(key); volume == nil || !bound(volume) {
			return []string{unboundTopic}
		}
	}
	return nil
}
