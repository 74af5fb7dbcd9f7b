// Package docker tests the volume plugin: by its protocol, and with the tag
// system through the real Docker and Podman.
package docker
