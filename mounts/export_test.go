package mounts

// OnSpareThread lets tests give a thread namespaces and filters of its own.
var OnSpareThread = onSpareThread

// ResolveCached lets tests ask whether the kernel has it.
const ResolveCached = resolveCached
