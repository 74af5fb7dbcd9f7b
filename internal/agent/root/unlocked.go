package root

// Unlocked names a root whose lock another process has, for reading only. What
// belay stores can be read at any moment, as it must be after a crash.
func Unlocked(dir string) (*Root, error) {
	path, err := resolve(dir)
	if err == nil {
		err = checkUsed(path)
	}
	if err != nil {
		return nil, explain(dir, err)
	}
	return &Root{Path: home(path)}, nil
}
