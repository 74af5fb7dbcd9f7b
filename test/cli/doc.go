// Package cli tests what every command of the real binary owes its reader: help,
// a plain word on missing rights, and no terminal escapes from anybody's names.
package cli
