// Package nodekey forwards to store/nodekey.
package nodekey

import "github.com/belay-storage/belay/internal/store/nodekey"

// File is nodekey.File.
const File = nodekey.File

// Ensure is nodekey.Ensure.
var Ensure = nodekey.Ensure
