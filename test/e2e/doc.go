// Package e2e tests the built belay on one host, through its command line. Each
// story is told with `serve` running and without it.
package e2e
