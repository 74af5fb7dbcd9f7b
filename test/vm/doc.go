// Package vm tests belay on Debian's stock kernel in a virtual machine, for what
// namespaces cannot give: a power cut, an NFS server that stops, SELinux, and the
// right to grow a mounted ext4.
//
//	test/rigs/vm install
//	go test -tags system -v ./test/vm
//
// Each script in testdata is one boot, and each claim that it checks is a subtest.
package vm
