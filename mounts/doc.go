// Package mounts says what is mounted where on Linux, in any mount namespace,
// without waiting on a filesystem that is dead or hung.
package mounts
