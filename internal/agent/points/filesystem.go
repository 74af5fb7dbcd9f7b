package points

// FilesystemUUID returns the UUID of the filesystem that holds an open file, or
// nothing if the kernel has no way to tell. It can block on a hung mount.
func FilesystemUUID(fd int, fsType string) (string, error) {
	return readUUID(fd, fsType, uuidRequests)
}
