// Package cluster tests belay on several machines around a real etcd. Each
// machine is a set of mount, network and PID namespaces:
//
//	go test -tags system ./test/cluster
package cluster
