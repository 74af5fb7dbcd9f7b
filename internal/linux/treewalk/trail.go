package treewalk

import (
	"errors"

	"golang.org/x/sys/unix"
)

const (
	closed = -1
	// nearSteps is how far above the end of a trail every directory stays open.
	nearSteps = 4
)

// trail is the directories from a base down to the one being visited. It keeps
// a logarithmic number of them open, thinning out with distance, and opens the
// others again from above, by name. The way back through ".." would be
// shorter, but leads out of the tree once a directory has been moved.
type trail []step

type step struct {
	name string
	fd   int
}

// newTrail borrows base, and never closes it.
func newTrail(base int) trail { return append(make(trail, 0, 8), step{fd: base}) }

// reach is how many levels the trail may descend below a directory before that directory
// is closed.
func reach(depth int) int { return nearSteps + 2*(depth&-depth) }

func (t *trail) push(name string, fd int) {
	end := len(*t)
	*t = append(*t, step{name, fd})
	for bit := 1; bit < end; bit *= 2 {
		if depth := end - reach(bit); depth > 0 && reach(depth) == reach(bit) {
			t.close(depth)
		}
	}
}

func (t *trail) pop() {
	end := len(*t) - 1
	t.close(end)
	*t = (*t)[:end]
}

func (t *trail) close(depth int) {
	if step := &(*t)[depth]; step.fd != closed {
		unix.Close(step.fd)
		step.fd = closed
	}
}

// end returns a descriptor of the last directory, good until the next push or pop.
func (t *trail) end() (int, error) {
	steps := *t
	end := len(steps) - 1
	depth := end
	for steps[depth].fd == closed {
		depth--
	}
	for ; depth < end; depth++ {
		fd, err := OpenDir(steps[depth].fd, steps[depth+1].name)
		if errors.Is(err, unix.ENOTDIR) {
			err = unix.ENOENT // the directory is gone, whatever has taken its name
		}
		if err != nil {
			return closed, err
		}
		steps[depth+1].fd = fd
		if depth > 0 && end-depth >= reach(depth) {
			t.close(depth)
		}
	}
	return steps[end].fd, nil
}
