// Package upgrade tests this belay beside and after the last release, which it
// builds from the repository's history, and the sealing that an upgrade turns on.
package upgrade
