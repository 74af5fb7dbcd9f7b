// Package sim runs the real engine, node, controller and API service over a
// fake kernel, drivers, journal, store and clock, and checks belay's promises.
//
// A run is single-threaded and follows from its seed. It has three phases: a
// random user works while faults are injected; the faults stop, and all that is
// wanted must become ready; everything is deleted, and nothing may be left. The
// checks look only at the fake world, and share no code with the planners.
//
// A world of one machine runs the real store of a sole host over a fake disk. The
// planners run ahead through its commits, a sync can fail, and a crash loses what
// was not synced. A cluster's store is a fake, whose commits are durable at once.
//
// go test plays 3,000 seeds. To play more, from -first on, and
// to replay one with its trace:
//
//	go test ./test/sim -run Seeds -seeds 1000000 -timeout 0
//	go test ./test/sim -run Seeds -seed 42 -v
//
// The checks allow for what belay cannot promise:
//
//   - A deposed leader's call that is already on its way can land late. The audit
//     undoes a late attach while its tombstone lasts, and mends a late detach if
//     the driver lists attachments. A late create or delete is not undone, and nor
//     is a late attach to a machine that a root has left, once the volume has followed it.
//   - A machine that is reinstalled under a new name keeps its one ID at the driver.
//   - A lost or restored store forgets the volumes that were made since, and the
//     attachments that no node has a record of.
//   - A container's mount of a volume counts as use only while the journal or one
//     of belay's own mounts says which filesystem the volume is.
//   - If a driver gives a node another ID, and the storage then drops an attachment
//     to the old one, the volume is attached again only once its workloads let go.
//   - If a root comes up in another zone and its driver connects only later, a volume
//     that needs no attach may be staged there, outside its topology.
//   - A node that loses its journal in a power cut may ask for a new epoch.
//   - A cluster's new epoch begins before any controller runs on the restored store,
//     and waits only for the nodes that the backup knows.
package sim
