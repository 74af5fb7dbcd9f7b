// Package kubelet tests belay doctor on a real kubelet, with the faults that leave
// something behind. It needs root, and the programs of test/rigs/kube-node:
//
//	test/rigs/kube-node install
//	go test -tags system ./test/kubelet
package kubelet
