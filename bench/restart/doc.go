// Package restart measures how soon `belay serve` is back at work after SIGKILL,
// with many volumes mounted:
//
//	go test -tags system -bench . -benchtime 1x ./bench/restart
package restart
