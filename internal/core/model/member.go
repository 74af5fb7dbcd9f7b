package model

// The keys beneath ClusterKey. One watch hears all that concerns every node.
const (
	// MembersPrefix is above each node's Member.
	MembersPrefix = ClusterKey + "/members/"
	// SealingKeysPrefix is above the keys that secrets are sealed with.
	SealingKeysPrefix = ClusterKey + "/keys/"
	// PlainSecretsKey holds PlainSecrets.
	PlainSecretsKey = ClusterKey + "/plain-secrets"
)

// MemberKey holds a node's Member.
func MemberKey(node string) string { return MembersPrefix + node }

// Member is what a node of a cluster says of the belay that runs there. It is
// not part of Node, which an older belay rewrites without the fields that it
// does not know. A belay of format 1 writes none.
type Member struct {
	// Format is the latest that it knows.
	Format int       `json:"format"`
	Root   string    `json:"root"`
	Key    PublicKey `json:"key,omitzero"`
}

// PublicKey is the public half of a node's key pair.
type PublicKey struct {
	// Signing is an Ed25519 key, and Sealing an X25519 key.
	Signing []byte `json:"signing"`
	Sealing []byte `json:"sealing"`
}

// PlainSecrets exists from when a store allows SealedSecrets until the secrets
// that it held before are sealed, and gone from etcd's history.
type PlainSecrets struct {
	// InHistory is set once only the history is left, if belay may not compact it.
	InHistory bool `json:"inHistory,omitempty"`
}
