package owner

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
)

const maxPasses = 200

// ErrUnsettled means that processes kept ending during every pass over /proc, so one may
// have been missed.
var ErrUnsettled = errors.New("processes start and end faster than they can be looked at")

// processScan finds the processes that are in some mount namespaces.
type processScan struct {
	wanted map[uint64]bool
	found  map[namespace][]int
	// pidNamespaces holds those of the processes seen, which /proc shows whole.
	pidNamespaces map[uint64]bool
	// refused is why some process could not be looked at, and failure why the
	// look did not finish.
	refused, failure error
}

func newProcessScan(owners []api.Owner) *processScan {
	c := &processScan{wanted: map[uint64]bool{}, found: map[namespace][]int{}, pidNamespaces: map[uint64]bool{}}
	for _, owner := range owners {
		c.wanted[owner.MountNamespace] = true
	}
	return c
}

// scanProcesses lists /proc until no process has ended between being listed and being
// inspected, since such a process may have left a child that was not listed. It needs two
// such passes in a row. Once PIDs have wrapped, a child can get a number that the listing
// has passed, while its parent ends before the listing reaches it.
func scanProcesses(owners []api.Owner) *processScan {
	c := newProcessScan(owners)
	seen := map[int]bool{}
	for pass, calm := 0, 0; calm < 2; pass++ {
		pids, err := numbered("/proc")
		if err == nil && pass == maxPasses {
			err = ErrUnsettled
		}
		if err != nil {
			c.failure = err
			break
		}
		calm++
		// The newest come first, being the likeliest to end soon.
		for _, pid := range slices.Backward(pids) {
			if !seen[pid] && !c.visit(pid) {
				calm = 0
			}
			seen[pid] = true
		}
	}
	if !seen[1] {
		c.refused = errors.New("/proc hides the processes of other users")
	}
	return c
}

// visit reports whether the process was still there to be looked at.
func (c *processScan) visit(pid int) bool {
	dir := "/proc/" + strconv.Itoa(pid)
	if c.visitThread(pid, dir) {
		return true
	}
	// A process whose first thread has exited looks like a zombie while its
	// other threads run on.
	threads, _ := numbered(dir + "/task")
	return slices.ContainsFunc(threads, func(tid int) bool { return c.visitThread(pid, dir+"/task/"+strconv.Itoa(tid)) })
}

func (c *processScan) visitThread(pid int, dir string) bool {
	err := c.record(pid, dir)
	if err == nil {
		return true
	}
	// The kernel also answers EACCES for a process that has just been reaped.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || ended(dir) {
		return false
	}
	c.refused = err
	return true
}

func (c *processScan) record(pid int, dir string) error {
	pids, err := inode(dir + "/ns/pid")
	if err != nil {
		return err
	}
	c.pidNamespaces[pids] = true
	mounts, err := inode(dir + "/ns/mnt")
	if err != nil || !c.wanted[mounts] {
		return err
	}
	file, err := os.Open(dir + "/ns/mnt")
	if err != nil {
		return err
	}
	defer file.Close()
	n, err := identify(file)
	if err == nil {
		c.found[n] = append(c.found[n], pid)
	}
	return err
}

func (c *processScan) members(owner api.Owner) []int {
	var pids []int
	for n, found := range c.found {
		if n.is(owner) {
			pids = append(pids, found...)
		}
	}
	slices.Sort(pids)
	return pids
}

func (c *processScan) verdict(owner api.Owner) Verdict {
	switch {
	case len(c.members(owner)) > 0:
		return Verdict{Alive: true}
	case c.failure != nil || c.refused != nil:
		return Verdict{Err: fmt.Errorf("look at every process: %w", errors.Join(c.failure, c.refused))}
	case !c.pidNamespaces[owner.PIDNamespace] && !c.pidNamespaces[firstPIDNamespace]:
		return Verdict{Err: fmt.Errorf("its processes are in PID namespace %d, which cannot be seen from here", owner.PIDNamespace)}
	default:
		return Verdict{}
	}
}

func ended(dir string) bool {
	stat, err := os.ReadFile(dir + "/stat")
	if err != nil {
		return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH)
	}
	state := string(stat[strings.LastIndexByte(string(stat), ')')+1:])
	return strings.HasPrefix(state, " Z") || strings.HasPrefix(state, " X")
}

// inode reads a link such as mnt:[4026531841], which unlike following it takes
// no reference to the namespace.
func inode(link string) (uint64, error) {
	text, err := os.Readlink(link)
	if err != nil {
		return 0, err
	}
	_, number, _ := strings.Cut(strings.TrimSuffix(text, "]"), "[")
	return strconv.ParseUint(number, 10, 64)
}

func numbered(dir string) ([]int, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(-1)
	var numbers []int
	for _, name := range names {
		if number, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}
