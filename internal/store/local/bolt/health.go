package bolt

// Writable waits for the commit in flight, and fails if the store takes no more.
func (s *Store) Writable() error { return s.file.Writable() }
