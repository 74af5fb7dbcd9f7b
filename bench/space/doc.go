// Package space measures `belay df` and `belay get claims` with many volumes.
package space
