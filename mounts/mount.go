package mounts

import "strings"

// Mount is one line of a mount table.
type Mount struct {
	// ID is unique across namespaces while the mount lasts; the kernel then
	// reuses it. Parent is the ID of the mount that this one sits on.
	ID, Parent int
	// Device identifies the filesystem, in the form of unix.Mkdev. On btrfs and
	// overlayfs it can differ from the device that stat reports.
	Device uint64
	// Root is the directory or file that is mounted, as a path inside the
	// filesystem. Path is where, as seen by the process whose table this is.
	Root, Path string
	// Type includes any subtype, as in "fuse.sshfs".
	Type, Source string
	// Deleted reports that Root was unlinked after it was mounted.
	Deleted bool
	// Options belong to this mount, and SuperOptions to every mount of the
	// filesystem. Both keep the kernel's escapes; see [Mount.Option].
	Options, SuperOptions string
	// Shared is the mount's peer group and Master the group that it is a slave
	// of. PropagateFrom is the nearest group above Master that has a member in
	// this table, if Master has none. Each is 0 where it does not apply.
	Shared, Master, PropagateFrom int
	// Unbindable reports that the mount cannot be the source of a bind mount.
	Unbindable bool
}

// ReadOnly reports whether the mount or its whole filesystem is read-only.
func (m Mount) ReadOnly() bool {
	_, ok := m.Option("ro")
	return ok
}

// Option looks for an option in Options and then in SuperOptions. It returns
// the value without quotes or escapes, which is empty for a flag.
func (m Mount) Option(name string) (string, bool) {
	for _, list := range [...]string{m.Options, m.SuperOptions} {
		for list != "" {
			var option string
			option, list = cutOption(list)
			key, value, _ := strings.Cut(option, "=")
			if key != name {
				continue
			}
			if len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
				value = value[1 : len(value)-1]
			}
			return unescape(value), true
		}
	}
	return "", false
}

// cutOption honours a quote only around a whole value: the kernel does not
// escape one that is merely part of a path.
func cutOption(list string) (option, rest string) {
	option, rest, _ = strings.Cut(list, ",")
	key, value, _ := strings.Cut(option, "=")
	if !strings.HasPrefix(value, `"`) {
		return option, rest
	}
	start := len(key) + len(`="`)
	length := strings.IndexByte(list[start:], '"')
	if end := start + length + 1; length >= 0 && (end == len(list) || list[end] == ',') {
		return list[:end], strings.TrimPrefix(list[end:], ",")
	}
	return option, rest
}
