// Package who names a process or a mount namespace as a person knows it, and says how
// to end it. A name is only for people to read: no decision may rest on it.
package who

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-storage/belay/mounts"
)

// User is a process, with the container or unit that it runs in, or else a mount
// namespace that has no process.
type User struct {
	mounts.Process
	// Container is the container's name, or else its short ID. Pod is the NAMESPACE/NAME
	// of a Kubernetes container's pod.
	Container, Pod string
	// Unit is the systemd service of a process that is in no container.
	Unit string
	// leadsUnit is set if the unit started the process. Stopping the unit is too much
	// for one that was started from a login or by cron.
	leadsUnit bool
	// file is what keeps a namespace that has no process.
	file string
}

// Process names a process. It waits no longer than a second for an engine's files, and
// for no other filesystem. A container or unit that the caller is in too is left out.
func Process(p mounts.Process) User {
	own, theirs := groupOf("self"), groupOf(strconv.Itoa(p.PID))
	u := User{Process: p}
	switch {
	case theirs == own:
	case theirs.container != "":
		found := names.of(theirs.container, p.PID)
		u.Container, u.Pod = found.container, found.pod
	default:
		u.Unit, u.leadsUnit = theirs.unit, parentOf(p.PID) == 1
	}
	return u
}

// Namespace names a mount namespace by its first process, or by the file that keeps it.
func Namespace(ns *mounts.Namespace) User {
	if len(ns.Processes) > 0 {
		return Process(ns.Processes[0])
	}
	table, _ := mounts.Read() // without it, the advice says how to find the file
	name := fmt.Sprintf("mnt:[%d]", ns.ID)
	if i := slices.IndexFunc(table, func(m mounts.Mount) bool { return m.Type == "nsfs" && m.Root == name }); i >= 0 {
		return User{file: strconv.Quote(table[i].Path)}
	}
	return User{}
}

// String gives "postgres (pid 812) in container shop_db_1".
func (u User) String() string {
	switch {
	case u.PID == 0 && u.file != "":
		return "the mount namespace that is bound to " + u.file
	case u.PID == 0:
		return "a mount namespace that has no process"
	case u.Pod != "":
		return fmt.Sprintf("%s in container %s of pod %s", u.Process, u.Container, u.Pod)
	case u.Container != "":
		return fmt.Sprintf("%s in container %s", u.Process, u.Container)
	case u.Unit != "":
		return fmt.Sprintf("%s in %s", u.Process, u.Unit)
	default:
		return u.Process.String()
	}
}

// Name is the shortest that tells who the user is, for a table.
func (u User) Name() string {
	switch {
	case u.Pod != "":
		return "pod " + u.Pod
	case u.Container != "":
		return "container " + u.Container
	case u.Unit != "" && u.leadsUnit:
		return u.Unit
	default:
		return u.String()
	}
}

// Advice says how to end the use, as in "stop container shop_db_1".
func (u User) Advice() string {
	switch {
	case u.PID == 0 && u.file != "":
		return "unmount " + u.file
	case u.PID == 0:
		return "unmount the file that it is bound to (see `findmnt -t nsfs`)"
	case u.Container != "" || u.Unit != "" && u.leadsUnit:
		return "stop " + u.Name()
	default:
		return "stop that process"
	}
}

// Holds describes a file that a process holds, and how to end that. The result follows
// the words "in use by".
func Holds(use mounts.Use) string {
	u := Process(use.Process)
	return fmt.Sprintf("%s: %s %s; %s", u, use.Kind, use.Path, u.Advice())
}

// Mounted says where a mount is, who has it, and how to be rid of it. The result follows
// a word such as "mounted".
func Mounted(ns *mounts.Namespace, m mounts.Mount) string {
	if ns.Self {
		return fmt.Sprintf("at %s; unmount it", m.Path)
	}
	u := Namespace(ns)
	return fmt.Sprintf("at %s for %s; %s", m.Path, u, u.Advice())
}

// group is what a process's control groups say of it. At most one field is set.
type group struct{ container, unit string }

var (
	// Every engine names a container's group after its ID, and may put groups beneath that.
	containerGroup = regexp.MustCompile(`(?m)^.*[/:-]([0-9a-f]{64})(?:\.scope)?(?:/.*)?$`)
	unitGroup      = regexp.MustCompile(`(?m)/([\w:.@\\-]+\.service)$`)
)

func groupOf(pid string) group {
	text, _ := os.ReadFile("/proc/" + pid + "/cgroup") // a process that has gone is in none
	return parseGroup(string(text))
}

func parseGroup(text string) group {
	if match := containerGroup.FindStringSubmatch(text); match != nil {
		return group{container: match[1]}
	}
	if match := unitGroup.FindStringSubmatch(text); match != nil {
		return group{unit: match[1]}
	}
	return group{}
}

// parentOf returns 0 for a process that has gone.
func parentOf(pid int) int {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
	number, _, _ := strings.Cut(rest, "\n")
	parent, _ := strconv.Atoi(number)
	return parent
}
