// Package model defines what belay keeps in its store, the keys and the JSON
// beneath them, and the notes that say how each object stands. It is plain data.
//
// Declared objects are stored as their api types, without status. All that a
// node needs in order to work is beneath that node's prefix.
package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
)

// ClusterKey holds the Cluster.
const ClusterKey = "cluster"

// NodesPrefix is above every node's prefix.
const NodesPrefix = "nodes/"

// The kinds of key that are not objects of the API.
const (
	KindCluster    api.Kind = "cluster"
	KindAssignment api.Kind = "assignment"
	KindTombstone  api.Kind = "tombstone"
)

// Prefix is above the declared objects of a kind, in one namespace or, if that
// is empty, in all.
func Prefix(kind api.Kind, namespace string) string {
	if namespace == "" || !kind.Namespaced() {
		return kind.Plural() + "/"
	}
	return kind.Plural() + "/" + namespace + "/"
}

// Key holds a declared object: an api.Workload, Class, Driver or Data, or this
// package's Claim or Volume.
func Key(ref api.Ref) string { return Prefix(ref.Kind, ref.Namespace) + ref.Name }

// NodePrefix is above all that concerns one node.
func NodePrefix(node string) string { return NodesPrefix + node + "/" }

// NodeKey holds a Node.
func NodeKey(node string) string { return NodePrefix(node) + "node" }

// AssignmentKey holds a workload's Assignment to a node.
func AssignmentKey(node string, workload api.Ref) string {
	return NodePrefix(node) + "assignments/" + workload.Namespace + "/" + workload.Name
}

// AttachmentKey holds a volume's Attachment to a node.
func AttachmentKey(node, volumeID string) string {
	return NodePrefix(node) + "attachments/" + volumeID
}

// TombstoneKey holds a Tombstone, which only the controller reads.
func TombstoneKey(node, volumeID string) string { return "tombstones/" + node + "/" + volumeID }

// Address is a parsed key. An assignment has its workload's namespace and
// name, and an attachment or tombstone has its volume's ID as its name.
type Address struct {
	api.Ref
	Node string
}

// Parse reads a key. The kind is empty if it is not one of this format's.
func Parse(key string) Address {
	parts := make([]string, 0, 5) // on the stack: every event is parsed several times
	for part := range strings.SplitSeq(key, "/") {
		parts = append(parts, part)
	}
	switch n := len(parts); {
	case key == ClusterKey:
		return Address{Ref: api.Ref{Kind: KindCluster}}
	case n == 3 && parts[0] == "tombstones":
		return Address{api.Ref{Kind: KindTombstone, Name: parts[2]}, parts[1]}
	case parts[0]+"/" != NodesPrefix:
		return Address{Ref: parseDeclared(parts)}
	case n == 3 && parts[2] == "node":
		return Address{api.Ref{Kind: api.KindNode, Name: parts[1]}, parts[1]}
	case n == 4 && parts[2] == "attachments":
		return Address{api.Ref{Kind: api.KindAttachment, Name: parts[3]}, parts[1]}
	case n == 5 && parts[2] == "assignments":
		return Address{api.Ref{Kind: KindAssignment, Namespace: parts[3], Name: parts[4]}, parts[1]}
	default:
		return Address{}
	}
}

// Declared lists the kinds of object that users apply.
var Declared = slices.DeleteFunc(api.Kinds(), func(kind api.Kind) bool { return !kind.Declared() })

// declaredByPlural finds a kind by the first part of its keys.
var declaredByPlural = func() map[string]api.Kind {
	kinds := map[string]api.Kind{}
	for _, kind := range Declared {
		kinds[kind.Plural()] = kind
	}
	return kinds
}()

func parseDeclared(parts []string) api.Ref {
	kind, known := declaredByPlural[parts[0]]
	switch {
	case known && len(parts) == 3 && kind.Namespaced():
		return api.Ref{Kind: kind, Namespace: parts[1], Name: parts[2]}
	case known && len(parts) == 2 && !kind.Namespaced():
		return api.Ref{Kind: kind, Name: parts[1]}
	default:
		return api.Ref{}
	}
}

// CompareRefs orders references by kind, namespace and name.
func CompareRefs(a, b api.Ref) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// Enumerate names objects in a message of bounded length.
func Enumerate(refs []api.Ref) string {
	const most = 8
	var names []string
	for _, ref := range refs[:min(most, len(refs))] {
		names = append(names, ref.String())
	}
	if len(refs) > most {
		names = append(names, fmt.Sprintf("and %d more", len(refs)-most))
	}
	return strings.Join(names, ", ")
}

// Revision orders the store's commits. It only grows, and is never zero for a key that exists.
type Revision int64
