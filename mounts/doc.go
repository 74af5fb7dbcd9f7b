// Package mounts says what is mounted where on Linux, in any mount namespace,
// without waiting on a filesystem that is dead or hung.
//
//   - [At] and [Of] ask the kernel about one path or descriptor. Decide by them,
//     not by a table, whether something is mounted.
//   - [Read], [ReadPID] and [Parse] give a [Table], which answers by text alone.
//   - [ScanNamespaces] reads every namespace. The [Scan] finds the copies and
//     binds of a [Place], and says whether a mount would propagate.
//   - [ScanUsage] finds the processes that hold a place, a mount or a block device.
//   - [Watch] reports mounts as they come and go.
//   - An [Index] finds a few mounts again and again in a large table.
//
// It needs Linux 5.10 and /proc. From Linux 6.15, At, Of, Watch and Index do
// not read the table for each answer; before that, or where a filter refuses the
// newer system calls, they do, and give the same answers.
//
// Only root can inspect other users' processes. A scan that could not says so
// in its Incomplete field: what it does not list is then unknown, not absent.
package mounts
