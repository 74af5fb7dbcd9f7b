package plan

import (
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// A plan is made for a key. That is a declared object's key in the store, a node's,
// a volume's topic, or one of these.
const (
	// fenceKey is the one key of all fencing, so that nodes are fenced one at a time.
	fenceKey = "#fence"
	// listingPrefix is followed by the name of the driver that is asked for a listing.
	listingPrefix = "#listing/"
)

func listingKey(driver string) string { return listingPrefix + driver }

// KeyOf returns the key under which changes to a stored key are planned.
func KeyOf(stored string) string {
	switch at := model.Parse(stored); at.Kind {
	case model.KindAssignment:
		return model.Key(api.Ref{Kind: api.KindWorkload, Namespace: at.Namespace, Name: at.Name})
	case api.KindAttachment, model.KindTombstone:
		return volumeTopic(at.Name)
	default:
		return stored
	}
}

// VolumeOf returns the ID of the volume whose attachments are planned under a key, if any are.
func VolumeOf(key string) (id string, ok bool) { return strings.CutPrefix(key, volumeTopicPrefix) }

// A topic is a name that objects link to as they do to a key, though nothing is
// stored under it. It groups the objects that have something in common.
const (
	unboundTopic   = "#unbound"   // claims without a volume
	availableTopic = "#available" // volumes that any claim may bind
	claimLostTopic = "#claimlost" // volumes that may be the data of any claim
	defaultTopic   = "#default"   // the class of claims that name none
	reportingTopic = "#reporting" // nodes that have yet to state their holds
)

const volumeTopicPrefix = "#volume/"

// volumeTopic groups all that stands for one driver and handle, whatever its name.
func volumeTopic(id string) string { return volumeTopicPrefix + id }

// driverTopic groups all that needs a driver.
func driverTopic(name string) string { return "#driver/" + name }

// keptForTopic groups the volumes that were retained from, or reserved for, a claim.
func keptForTopic(claim api.Ref) string { return "#kept/" + claimKey(claim) }

// slotsTopic groups the attachments that count against a driver's limit on a node.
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
		ref.Kind = api.KindSecret
		if ref.Name != "" {
			keys = append(keys, model.Key(ref))
		}
	}
	return keys
}

// credentialTopic groups all that gives a secret to a driver. If those linked to the
// secret's key, a change to any of them would plan the secret, which lists them all.
func credentialTopic(secretKey string) string { return "#credential/" + secretKey }

func credentialTopics(refs ...api.Ref) []string {
	topics := secretKeys(refs...)
	for i, key := range topics {
		topics[i] = credentialTopic(key)
	}
	return topics
}
