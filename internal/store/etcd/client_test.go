package etcd

import (
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/etcdtest"
)

func TestOpenNamesTheBadSetting(t *testing.T) {
	ca, cert, key := etcdtest.Certificates(t, "127.0.0.1")
	secure := []string{"https://127.0.0.1:2379"}
	for want, config := range map[string]Config{
		"no etcd endpoint":     {},
		"https://HOST:PORT":    {Endpoints: []string{"127.0.0.1:2379"}},
		"a client certificate": {Endpoints: []string{"https://me:hunter2@127.0.0.1:2379"}},
		"mix http and https":   {Endpoints: []string{secure[0], "http://127.0.0.1:2379"}},
		"would not use them":   {Endpoints: []string{"http://127.0.0.1:2379"}, CA: ca},
		"no such file":         {Endpoints: secure, CA: ca + ".gone"},
		"holds no certificate": {Endpoints: secure, CA: key},
		"give both files":      {Endpoints: secure, Cert: cert},
		"does not match":       {Endpoints: secure, Cert: ca, Key: key},
	} {
		if _, err := Open(config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
