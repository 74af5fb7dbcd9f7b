// Package doctor tests, through the real binary, that no mount goes unseen:
// belay doctor, belay mounts, and what hostPath and local volumes wait for.
package doctor
