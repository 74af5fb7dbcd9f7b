package mounts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Process is a process as the caller's /proc shows it.
type Process struct {
	PID int
	// Command is the kernel's short name for it, which the process can choose.
	Command string
}

// String gives "postgres (pid 12)". A name that could garble a terminal or a
// log is quoted.
func (p Process) String() string {
	name := strconv.Quote(p.Command)
	if p.Command != "" && name == `"`+p.Command+`"` {
		name = p.Command
	}
	return fmt.Sprintf("%s (pid %d)", name, p.PID)
}

// Namespace is one mount namespace.
type Namespace struct {
	// ID is the inode number in /proc/PID/ns/mnt. It is 0 if the caller may
	// read the namespace's table but not its identity.
	ID uint64
	// Self marks the caller's namespace.
	Self bool
	// Processes have a thread in the namespace. There are none in one that
	// only a bind mount keeps alive.
	Processes []Process
	Mounts    Table
}

// Scan is the mount namespaces of the machine. Callers share its tables and
// lists of processes, and must not modify them.
type Scan struct {
	// Namespaces has the caller's first.
	Namespaces []Namespace
	// Incomplete is nil when every process was accounted for. Otherwise what
	// the scan lists is true, but what it leaves out is unknown.
	Incomplete error
}

var scans = shared[*Scan]{run: scan, maxWait: time.Second}

// ScanNamespaces reads the table of each mount namespace once. Concurrent
// callers share a scan, but only one that began after their call did. It waits
// on no mounted filesystem.
//
// It finds the namespace of every thread in /proc. A namespace whose processes
// are all chrooted is read whole if the caller may enter it, and otherwise
// makes the scan incomplete. From Linux 5.12, a caller that may enter it also
// finds a namespace that is bound to a file in its own.
//
// It cannot see, and does not count as incomplete: processes outside the PID
// namespace of /proc, a namespace that only a descriptor keeps alive, the part of
// the caller's namespace that is outside the caller's own chroot, and a thread
// that has left its process's namespace and still shares its root directory,
// which some kernels allow through a pidfd.
func ScanNamespaces(ctx context.Context) (*Scan, error) {
	own, err := self.namespace()
	if err != nil {
		return nil, fmt.Errorf("scan mount namespaces: %w", withoutProc(err))
	}
	result, err := scans.get(ctx)
	if err != nil {
		return nil, fmt.Errorf("scan mount namespaces: %w", err)
	}
	namespaces := slices.Clone(result.Namespaces)
	if i := slices.IndexFunc(namespaces, func(ns Namespace) bool { return ns.ID == own }); i >= 0 {
		namespaces[0], namespaces[i] = namespaces[i], namespaces[0]
		namespaces[0].Self = true
	}
	return &Scan{Namespaces: namespaces, Incomplete: result.Incomplete}, nil
}

// scanner is the state of one scan.
type scanner struct {
	found    []*foundNamespace
	byID     map[uint64]*foundNamespace
	byMount  map[int]*foundNamespace // built only once a process withholds its namespace
	withheld []member
	gaps     gaps
	passOver map[int]bool // the processes that need no visit, or have had it
	vanished bool         // a process exited during this pass over /proc
}

type member struct {
	task    task
	process Process
}

type foundNamespace struct {
	Namespace
	whole    bool
	chrooted []member // those that could not show the whole table
}

func scan() (*Scan, error) {
	table, err := Read()
	if err != nil {
		return nil, err
	}
	return scanBeside(table, true)
}

// scanBeside is given the caller's table, or else at least its namespace files
// and its /proc. It then leaves out the caller's own process.
func scanBeside(table Table, whole bool) (*Scan, error) {
	id, err := self.namespace()
	if err != nil {
		return nil, err
	}
	s := scanner{byID: map[uint64]*foundNamespace{}, passOver: map[int]bool{}}
	if !whole {
		link, _ := readlink("/proc/self")
		pid, _ := strconv.Atoi(link)
		s.passOver[pid] = true
	}
	own := s.namespace(id)
	own.Mounts, own.whole = table, true
	if err := s.visitAll(); err != nil {
		return nil, err
	}
	for _, ns := range s.found {
		if !ns.whole {
			s.readChrooted(ns)
		}
	}
	s.readPinned(own.Mounts)
	if len(s.withheld) > 0 && !whole {
		own.Mounts, err = Read()
		if err != nil {
			return nil, err
		}
	}
	for _, m := range s.withheld {
		s.readWithheld(m)
	}
	s.gaps.add(hiddenProcesses(own.Mounts))

	result := &Scan{Incomplete: s.gaps.err()}
	for _, ns := range s.found {
		if ns.whole || len(ns.Mounts) > 0 {
			result.Namespaces = append(result.Namespaces, ns.Namespace)
		}
	}
	return result, nil
}

// visitAll lists /proc again when a process has exited, since it may have left
// its namespace to a child that the last listing was too early for.
func (s *scanner) visitAll() error {
	const maxPasses = 4
	for range maxPasses {
		pids, err := listPIDs()
		if err != nil {
			return err
		}
		s.vanished = false
		for _, pid := range pids {
			if !s.passOver[pid] {
				s.passOver[pid] = true
				s.visit(pid)
			}
		}
		if !s.vanished {
			break
		}
	}
	return nil
}

func (s *scanner) visit(pid int) {
	process := describe(pid)
	threads, err := threadsOf(pid)
	if err != nil {
		s.fail(err)
	}
	known := false // the first thread's namespace has been read whole
	for i, thread := range threads {
		if known && threads[0].sharesFilesystem(thread) {
			continue
		}
		id, err := thread.namespace()
		if errors.Is(err, os.ErrPermission) {
			if !thread.gone() {
				s.withheld = append(s.withheld, member{thread, process})
				s.gaps.add(fmt.Errorf("cannot inspect %s, which needs root with CAP_SYS_PTRACE: %w", process, err))
				return
			}
			err = errExited
		}
		if err != nil {
			s.fail(err)
			continue
		}
		ns := s.namespace(id)
		ns.admit(process)
		if !ns.whole {
			s.read(ns, member{thread, process})
		}
		known = known || i == 0 && ns.whole
	}
}

func (s *scanner) fail(err error) {
	if exited(err) {
		s.vanished = true
	} else {
		s.gaps.add(err)
	}
}

func (s *scanner) namespace(id uint64) *foundNamespace {
	ns := s.byID[id]
	if ns == nil {
		ns = &foundNamespace{Namespace: Namespace{ID: id}}
		s.byID[id] = ns
		s.found = append(s.found, ns)
	}
	return ns
}

func (ns *foundNamespace) admit(p Process) {
	if n := len(ns.Processes); n == 0 || ns.Processes[n-1] != p {
		ns.Processes = append(ns.Processes, p)
	}
}

// read takes the namespace's table from a member that sees all of it.
func (s *scanner) read(ns *foundNamespace, m member) {
	if root, _ := readlink(m.task.file("root")); root == "/" {
		table, err := m.task.table()
		if err != nil {
			s.fail(err)
			return
		}
		// The thread may have moved meanwhile. A root on a detached mount is
		// also called "/", but shows an empty table.
		id, _ := m.task.namespace()
		root, _ = readlink(m.task.file("root"))
		if id == ns.ID && root == "/" && len(table) > 0 {
			ns.Mounts, ns.whole = table, true
			return
		}
	}
	ns.chrooted = append(ns.chrooted, m)
}

// readChrooted reads a namespace that no member sees whole, or as much of it as it can.
func (s *scanner) readChrooted(ns *foundNamespace) {
	for _, m := range ns.chrooted {
		table, err := readInside(m.task.file("ns/mnt"), ns.ID)
		if err == nil {
			ns.Mounts, ns.whole = table, true
			return
		}
		if id, _ := m.task.namespace(); id == ns.ID {
			ns.Mounts, _ = m.task.table() // the scan is incomplete either way
			s.gaps.add(fmt.Errorf("%s is chrooted, and seeing the rest of its namespace needs root: %w", m.process, err))
			return
		}
	}
}

// readPinned reads the namespaces that are bound to files, as far as it can. A failure
// does not make the scan incomplete, or a host that keeps such namespaces (snapd does)
// could never have a complete scan on an old kernel.
func (s *scanner) readPinned(own Table) {
	for _, m := range own {
		if m.Type != "nsfs" {
			continue
		}
		id, ok := namespaceID(m.Root)
		if known := s.byID[id]; !ok || known != nil && known.whole {
			continue
		}
		if table, err := readBound(m.Path, id); err == nil {
			ns := s.namespace(id)
			ns.Mounts, ns.whole = table, true
		}
	}
}

// readWithheld makes use of the table of a process that the caller may not
// inspect, which anyone may read. Its first mount tells which namespace it is.
func (s *scanner) readWithheld(m member) {
	if s.byMount == nil {
		s.byMount = map[int]*foundNamespace{}
		for _, ns := range s.found {
			s.index(ns)
		}
	}
	first, ok := firstMount(m.task)
	if !ok {
		return
	}
	ns := s.byMount[first]
	if ns == nil {
		table, err := m.task.table()
		if err != nil {
			return
		}
		ns = &foundNamespace{Namespace: Namespace{Mounts: table}}
		s.found = append(s.found, ns)
		s.index(ns)
	}
	ns.admit(m.process)
}

func (s *scanner) index(ns *foundNamespace) {
	for _, m := range ns.Mounts {
		s.byMount[m.ID] = ns
	}
}

func firstMount(t task) (id int, ok bool) {
	fd, err := open(t.file("mountinfo"), unix.O_RDONLY)
	if err != nil {
		return 0, false
	}
	defer unix.Close(fd)
	var head [16]byte
	if _, err := unix.Read(fd, head[:]); err != nil {
		return 0, false
	}
	digits, _, _ := strings.Cut(string(head[:]), " ")
	id, err = strconv.Atoi(digits)
	return id, err == nil
}

// hiddenProcesses reports a /proc that leaves out other users' processes.
func hiddenProcesses(own Table) error {
	proc, _ := own.Holding("/proc")
	if mode, ok := proc.Option("hidepid"); ok && os.Geteuid() != 0 {
		return fmt.Errorf("/proc has hidepid=%s, so seeing every process needs root: %w", mode, os.ErrPermission)
	}
	return nil
}

// gaps sums up what could not be read, in a message of bounded length.
type gaps struct {
	first error
	count int
}

func (g *gaps) add(err error) {
	if err == nil {
		return
	}
	g.count++
	if g.first == nil {
		g.first = err
	}
}

func (g *gaps) err() error {
	if g.count > 1 {
		return fmt.Errorf("%w (and %d more)", g.first, g.count-1)
	}
	return g.first
}
