package pool

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/durable"
)

// Marks is a directory whose presence shows a pool, or a part of one, that lies outside its
// root. It starts with a dot, as no volume's name does. Each mark in it is named for its
// owner, and for a random word that tells one root's disks apart.
const Marks = ".belay-pool"

func randomWord() string { return strings.ToLower(rand.Text()[:16]) }

// ownerLink holds the word by which a root's marks name it. It lies beside the memos, so
// it outlasts the loss of root.json. It is a symlink, which is made whole or not at all,
// and only once.
func ownerLink(root string) string { return filepath.Join(root, layout.Pools, "owner") }

// namesIn returns nothing for a directory that cannot be read.
func namesIn(dir string) []string {
	entries, _ := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// marksIn returns paths relative to dir.
func marksIn(dir string) []string {
	var marks []string
	for _, name := range namesIn(filepath.Join(dir, Marks)) {
		if name[0] != '.' { // a mark that is being written starts with a dot
			marks = append(marks, Marks+"/"+name)
		}
	}
	return marks
}

func (p part) foreignMarks() []string {
	marks := marksIn(p.path())
	// The owner is read second, because it is written first.
	owner, _ := os.Readlink(ownerLink(p.pool.Root))
	return slices.DeleteFunc(marks, func(name string) bool { return strings.HasPrefix(name, Marks+"/"+owner+"-") })
}

// checkUnowned keeps a root from adopting, and then destroying, the volumes of another.
func (p part) checkUnowned() error {
	if !p.separate() || len(p.foreignMarks()) == 0 && !p.inOtherRoot() {
		return nil
	}
	return p.errOwned()
}

func (p part) errOwned() error {
	return fmt.Errorf("the pool %s belongs to another belay root, and two roots cannot share one; use another directory or, "+
		"if that root is gone or will not use the pool again, take it and its volumes with %s", p.path(), p.acceptCommand())
}

// inOtherRoot reports whether the part is linked or bound to the default pool of another
// root, which has no mark.
func (p part) inOtherRoot() bool {
	own, _ := os.Stat(p.pool.Root)
	return slices.ContainsFunc(routesTo(p.path()), func(route string) bool {
		root, ok := strings.CutSuffix(route, "/"+filepath.Join(layout.Volumes, p.kind))
		if !ok || !isRoot(root) {
			return false
		}
		other, _ := os.Stat(root)
		return !os.SameFile(own, other) && len(marksIn(route)) == 0
	})
}

func (p part) leaveMark() (string, error) {
	link := ownerLink(p.pool.Root)
	if err := os.Symlink(randomWord(), link); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	owner, err := os.Readlink(link)
	if err := errors.Join(err, durable.SyncDir(filepath.Dir(link))); err != nil {
		return "", err
	}
	name := Marks + "/" + owner + "-" + randomWord()
	mark := filepath.Join(p.path(), name)
	// A link to a missing disk must fail here, so no parent is made.
	if err := os.Mkdir(filepath.Dir(mark), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	if err := durable.SyncDir(p.path()); err != nil {
		return "", err
	}
	if err := durable.WriteFile(mark, nil); err != nil {
		return "", err
	}
	// Of two roots that come at once, at least one sees the other here.
	if len(p.foreignMarks()) > 0 {
		return "", errors.Join(p.errOwned(), os.Remove(mark))
	}
	return name, nil
}
