package validate

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/manifest/spelling"
)

// builtInParameters lists, by provisioner, the parameters that a class can have.
var builtInParameters = map[string][]string{
	builtin.Dir:  {builtin.ParameterPath, builtin.ParameterEnforceSize},
	builtin.Disk: {builtin.ParameterPath, builtin.ParameterPreallocate},
}

func (c *checker) builtInParameter(field, driver, key, value string) {
	known := builtInParameters[driver]
	switch {
	case !slices.Contains(known, key):
		c.fail(field, "is not a parameter of the provisioner %s; %s", driver, adviseParameter(key, known))
	case key != builtin.ParameterPath:
		oneOf(c, field, value, "true", "false")
	case !path.IsAbs(value) || path.Clean(value) == "/" || slices.Contains(strings.Split(value, "/"), "..") || strings.ContainsFunc(value, unicode.IsControl):
		c.fail(field, "is %.128q; give the absolute path of a directory for the pool, with no \"..\" in it, such as /mnt/ssd/belay", value)
	}
}

func adviseParameter(key string, known []string) string {
	for _, name := range known {
		if spelling.Distance(strings.ToLower(key), strings.ToLower(name)) <= 2 {
			return "did you mean " + name + "?"
		}
	}
	if len(known) == 0 {
		return "remove it"
	}
	return "remove it, or use " + strings.Join(known, " or ")
}
