//go:build system

package etcd

import (
	"testing"

	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/storetest"
	"github.com/belay-storage/belay/test/etcdtest"
)

func connect(tb testing.TB, cluster *etcdtest.Cluster) *Client {
	tb.Helper()
	return open(tb, Config{Endpoints: cluster.Endpoints, Prefix: tb.Name(), CA: cluster.CA, Cert: cluster.Cert, Key: cluster.Key})
}

func open(tb testing.TB, config Config) *Client {
	tb.Helper()
	c, err := Open(config)
	must(tb, err)
	tb.Cleanup(func() { must(tb, c.Close()) })
	return c
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func TestConformanceOverTLS(t *testing.T) {
	cluster := etcdtest.Start(t, etcdtest.Options{TLS: true})
	storetest.Run(t, func(t *testing.T) store.Store { return connect(t, cluster).Store() })
}
