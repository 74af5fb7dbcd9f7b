package validate

import (
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/belay-storage/belay/api"
)

const (
	maxCSIString = 128
	maxCSIMap    = 4 << 10
	// maxHandle is above CSI's limit, which real drivers exceed.
	maxHandle   = 1024
	maxPath     = 4095
	maxFileName = 255
	maxData     = 1 << 20
)

var hostName = newSyntax(`\w[-\w.]*`, 253, "")

// text never quotes its value: attributes and mount options can hold passwords.
func (c *checker) text(field, text string, limit int) {
	switch {
	case strings.ContainsRune(text, 0):
		c.fail(field, "contains a NUL byte; remove it")
	case !utf8.ValidString(text):
		c.fail(field, "is not valid UTF-8; convert it to UTF-8")
	case len(text) > limit:
		c.fail(field, "is %d bytes long; the limit is %d", len(text), limit)
	}
}

func (c *checker) csiMap(field string, values map[string]string) {
	total := 0
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if key == "" || !utf8.ValidString(key) || strings.ContainsFunc(key, unicode.IsControl) {
			c.fail(field, "has a key that is empty or not printable; rename it")
		}
		total += len(key) + len(values[key])
		if total > maxCSIMap {
			c.fail(field, "holds more than the %d bytes that CSI allows; shorten it", maxCSIMap)
		}
		c.text(field+"["+key+"]", values[key], maxCSIMap)
	}
}

func (c *checker) mountOptions(field string, options []string) {
	total := 0
	for i, option := range options {
		switch trimmed := strings.TrimSpace(option); {
		case trimmed == "":
			c.fail(index(field, i), "is empty; remove it")
		case trimmed[0] == '-':
			c.fail(index(field, i), "starts with '-' and could be read as a flag; give the option alone, such as noatime")
		case strings.ContainsFunc(option, unicode.IsControl):
			c.fail(index(field, i), "contains a control character; remove it")
		}
		c.text(index(field, i), option, maxCSIMap)
		total += len(option)
	}
	if total > maxCSIMap {
		c.fail(field, "holds more than the %d bytes that CSI allows; shorten it", maxCSIMap)
	}
}

func (c *checker) size(field string, size int64) {
	if size < 0 {
		c.fail(field, "is negative; give a size such as 10Gi")
	}
}

func (c *checker) path(field, name string) {
	if name == "" {
		c.fail(field, "is required")
	}
	c.text(field, name, maxPath)
	for element := range strings.SplitSeq(name, "/") {
		if element == ".." {
			c.fail(field, "%.256q contains \"..\"; write the path without it", name)
		}
		if len(element) > maxFileName {
			c.fail(field, "has a part longer than %d bytes; shorten it", maxFileName)
		}
	}
}

func (c *checker) absolutePath(field, name string) {
	c.path(field, name)
	if !path.IsAbs(name) {
		c.fail(field, "%.256q is relative; give a path that starts with '/'", name)
	}
}

// relativePath returns the one spelling of a path beneath a volume, which is
// empty for the volume itself.
func (c *checker) relativePath(field, name string) string {
	c.path(field, name)
	if path.IsAbs(name) {
		c.fail(field, "%.256q is absolute; give a path relative to the volume", name)
	}
	if c.err != nil {
		return name
	}
	return path.Clean("/" + name)[1:]
}

func (c *checker) nodePath(field, name string) {
	c.absolutePath(field, name)
	if clean := path.Clean(name); clean != name {
		c.fail(field, "%.256q is not in its plainest form; write %.256q", name, clean)
	}
}

func (c *checker) hostPath(field string, h *api.HostPath) {
	c.nodePath(field+".path", h.Path)
	oneOf(c, field+".type", h.Type, "", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket", "CharDevice", "BlockDevice")
}

func (c *checker) nfs(field string, n *api.NFS) {
	host := n.Server
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	// The zone of an IPv6 address may be any text as far as netip is concerned.
	address, err := netip.ParseAddr(host)
	isAddress := err == nil && (address.Zone() == "" || hostName.allows(address.Zone()))
	if !isAddress && !hostName.allows(n.Server) {
		c.fail(field+".server", "%.64q is not a host name or an IP address; give the server alone, with no port or path", n.Server)
	}
	c.absolutePath(field+".path", n.Path)
	if strings.ContainsFunc(n.Path, unicode.IsControl) {
		c.fail(field+".path", "contains a control character; remove it")
	}
}

// DataKey checks a key of a secret or config map. The error does not quote the
// key, since a missing space after a colon makes a value part of its key.
func DataKey(key string) error {
	var c checker
	if !dataKey.allows(key) {
		c.fail("", "has a key that is not valid; use at most %d %s", dataKey.limit, dataKey.advice)
	}
	return c.result()
}

func (c *checker) data(d *api.Data) {
	c.meta(&d.Meta)
	total := 0
	for key, value := range d.Values {
		if err := DataKey(key); err != nil {
			c.fail("data", "%v", err)
		}
		if value == nil {
			d.Values[key] = []byte{}
		}
		total += len(value)
	}
	if total > maxData {
		c.fail("data", "holds more than 1 MiB; split it, or keep the files in a volume")
	}
}
