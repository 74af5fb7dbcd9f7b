package disk

// Raw reports whether the volume is raw block, so that its image's bytes are only its user's to read.
func (v Volume) Raw() (bool, error) { return isRaw(v.Path) }
