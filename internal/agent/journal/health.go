package journal

// Writable waits for the write in flight, and fails if the journal takes no more.
func (j *Journal) Writable() error { return j.file.Writable() }
