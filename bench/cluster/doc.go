// Package cluster measures belay on a real etcd: a move between nodes, a change
// of controller, and a controller's start and work among many attachments:
//
//	go test -tags system -bench . -benchtime 1x -timeout 30m ./bench/cluster
package cluster
