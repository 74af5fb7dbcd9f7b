package boltfile

// Writable waits for the write in flight, and returns why no more are attempted,
// if none is. A full disk is no such reason.
func (f *File) Writable() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stopped
}
