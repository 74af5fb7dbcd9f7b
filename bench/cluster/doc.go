// Package cluster measures belay on a real etcd: a move between nodes, a change
// of controller, and a controller's start and work among many attachments:
//
//	bench/run cluster
package cluster
