package api

import "time"

// Pool says how full a directory of built-in volumes is. Sizes are in bytes.
type Pool struct {
	Node string `json:"node"`
	// Path is empty for a node that has not reported its pools.
	Path string `json:"path"`
	// Size, Taken and Free are those of the pool's filesystem, which may hold other
	// things too. Free leaves out what only root can write.
	Size   int64   `json:"size"`
	Taken  int64   `json:"taken"`
	Free   int64   `json:"free"`
	Inodes *Inodes `json:"inodes,omitempty"`
	// Promised is the sum of the sizes of the disk volumes, thin ones too.
	Promised int64 `json:"promised"`
	// Used is what the volumes hold. With Partial, they hold at least that.
	Used    int64 `json:"used"`
	Partial bool  `json:"partial,omitempty"`
	Trash   int64 `json:"trash"`
	// Unreserved counts those of the volumes that fail once the pool is full: the
	// dir volumes and the thin ones.
	Volumes    int `json:"volumes"`
	Unreserved int `json:"unreserved"`
	// Reported is when another node measured these figures. It is zero for those of this node.
	Reported time.Time `json:"reported,omitzero"`
	// Reason is set if the pool could not be measured. It then has no figures.
	Reason string `json:"reason,omitempty"`
}
