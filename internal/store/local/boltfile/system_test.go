//go:build system

package boltfile

import "testing"

func TestTeardownCommitsOnAFullExt4(t *testing.T) {
	dir, _ := onDisk(t)
	checkFullDisk(t, dir)
}
