// Package undo tests, through the command, that a destroyed volume can be brought back
// from the trash, and that nothing destroys a protected one.
package undo
