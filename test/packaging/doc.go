// Package packaging tests belay as an operator gets it: its settings and
// completions, its packages, and its units under a real systemd.
package packaging
