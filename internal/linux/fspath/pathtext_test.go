package fspath

import "testing"

func TestPathsAreComparedByWholeNames(t *testing.T) {
	for _, c := range []struct {
		dir, path, within string
		ok                bool
	}{
		{"/a", "/a", "", true},
		{"/a", "/a/b/c", "/b/c", true},
		{"/", "/", "", true},
		{"/", "/a", "/a", true},
		{"/a", "/ab", "", false},
		{"/a/b", "/a", "", false},
		{"/", "a", "", false},
	} {
		within, ok := Beneath(c.dir, c.path)
		if ok != c.ok || ok && within != c.within || Contains(c.dir, c.path) != c.ok {
			t.Errorf("%s in %s: got %q, %v; want %q, %v", c.path, c.dir, within, ok, c.within, c.ok)
		}
	}
}
