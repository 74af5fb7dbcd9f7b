package points

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// SELinux reports whether SELinux is enabled, enforcing or not.
func SELinux() bool {
	var stat unix.Statfs_t
	// Container runtimes mount selinuxfs read-only to say that it is off.
	return unix.Statfs("/sys/fs/selinux", &stat) == nil &&
		uint32(stat.Type) == unix.SELINUX_MAGIC && stat.Flags&unix.ST_RDONLY == 0
}

// checkLabel asks the policy about a label. Root may store one that is not
// defined, which loses the files their labels and gives them none.
func checkLabel(label string) error {
	if SELinux() && errors.Is(os.WriteFile("/sys/fs/selinux/context", []byte(label), 0), unix.EINVAL) {
		return fmt.Errorf("the SELinux policy does not define the label %s; install a policy that has its type, or set seLinuxOptions.type", label)
	}
	return nil
}

// sameLabel compares labels as the kernel does, which reports the categories
// c3,c1,c2 as c1.c3.
func sameLabel(a, b string) bool {
	restA, setA := splitCategories(a)
	restB, setB := splitCategories(b)
	return restA == restB && maps.Equal(setA, setB)
}

// splitCategories leaves a label whole unless it ends in a list of categories.
func splitCategories(label string) (string, map[uint64]bool) {
	i := strings.LastIndex(label, ":")
	if i < 0 {
		return label, nil
	}
	number := func(category string) (uint64, bool) {
		digits, ok := strings.CutPrefix(category, "c")
		n, err := strconv.ParseUint(digits, 10, 16)
		return n, ok && err == nil
	}
	set := map[uint64]bool{}
	for item := range strings.SplitSeq(label[i+1:], ",") {
		from, to, isRange := strings.Cut(item, ".")
		if !isRange {
			to = from
		}
		first, okFirst := number(from)
		last, okLast := number(to)
		if !okFirst || !okLast {
			return label, nil
		}
		for n := first; n <= last; n++ {
			set[n] = true
		}
	}
	return label[:i], set
}
