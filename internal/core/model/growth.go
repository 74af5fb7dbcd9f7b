package model

// Sizes is what a claim asks for, by its two means.
type Sizes struct {
	Declared int64 `json:"declared,omitempty"`
	Resized  int64 `json:"resized,omitempty"`
}

// Refusal is a request for more room that the driver turned down.
type Refusal struct {
	Size   int64  `json:"size"`
	Reason string `json:"reason"`
	// Declared is set if the size was the claim's declared one, and was taken back.
	Declared bool `json:"declared,omitempty"`
}

// Expanded is a driver's answer when it has grown a volume.
type Expanded struct {
	// Size is the volume's new size, or zero if the driver does not say.
	Size int64
	// OnNode is set if each node must then grow the volume's device or filesystem.
	OnNode bool
	// OnlyOnNode is set if that is all there is to do, so nothing has grown yet.
	OnlyOnNode bool
}

// Growth is what is kept of a volume's growing.
type Growth struct {
	// From is the size that the volume had before it last grew.
	From int64 `json:"from,omitempty"`
	// OnNode and OnlyOnNode are as in Expanded. OnNode is never cleared, since some
	// node may have yet to mount the volume.
	OnNode     bool `json:"onNode,omitempty"`
	OnlyOnNode bool `json:"onlyOnNode,omitempty"`
}

// Size is what the claim asks for now.
func (c *Claim) Size() int64 { return max(c.Spec.Size, c.Resized) }

// Exceeds reports whether the claim asks for more than its volume has. A volume of
// unknown size is taken to meet the request that it was bound with.
func (c *Claim) Exceeds(volume *Volume) bool {
	if volume.Spec.Size == 0 {
		return c.Met != nil && c.Size() > max(c.Met.Declared, c.Met.Resized)
	}
	return !volume.TooSmall && c.Size() > volume.Spec.Size
}

// IsRefused reports whether the driver has refused what the claim asks for now.
func (c *Claim) IsRefused() bool { return c.Refused != nil && c.Refused.Size == c.Size() }

// WithRefusal returns the claim after its request to grow the volume was refused, with
// that request taken back. Only a watched manifest's size stays, since its file still says so.
func (c *Claim) WithRefusal(volume *Volume, reason string) Claim {
	next := *c
	next.Refused = &Refusal{Size: c.Size(), Reason: reason}
	met := Sizes{Declared: volume.Spec.Size, Resized: c.Resized} // it was made anew for a retained volume
	if c.Met != nil {
		met = *c.Met
	}
	next.Resized = met.Resized
	if c.Manifest == "" && c.Spec.Size > max(met.Declared, volume.Spec.Size) {
		next.Spec.Size, next.Refused.Declared = met.Declared, true
	}
	return next
}

// Grown returns the volume once its driver has answered the call for that size.
func (v *Volume) Grown(asked int64, answer Expanded) Volume {
	next := *v
	next.Spec.Size = max(asked, answer.Size)
	next.Growth = &Growth{From: v.Spec.Size, OnNode: answer.OnNode || v.NodeSize() > 0, OnlyOnNode: answer.OnlyOnNode}
	return next
}

// NodeSize is the size to which a node must grow the volume, or zero if nodes have
// nothing to do.
func (v *Volume) NodeSize() int64 {
	if v.Growth == nil || !v.Growth.OnNode {
		return 0
	}
	return v.Spec.Size
}

// NodeSizeFor is NodeSize for one use of the volume. A filesystem that nobody may
// write to is left as it is.
func (v *Volume) NodeSizeFor(source Source) int64 {
	if source.ReadOnly && !source.Block || source.Name != v.Name {
		return 0
	}
	return v.NodeSize()
}
