// Package fault names the points at which a test may kill the process.
//
// In a binary built with the tag faults, BELAY_FAULT=NAME:N raises SIGKILL the
// Nth time that the point NAME is reached, and any:N at the Nth point of any
// name. BELAY_STALL=NAME:FILE blocks at the point NAME for as long as FILE exists.
// Other binaries ignore both.
package fault
