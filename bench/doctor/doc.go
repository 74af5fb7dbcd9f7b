// Package doctor measures belay doctor and belay mounts on a crowded host.
package doctor
