// Package etcd keeps a cluster's shared state in etcd. Beneath one prefix:
//
//	state/KEY                  the store
//	present/NODE               the ID of the node's root, under the node's lease
//	leader                     the controller's node, under that node's lease
//	notes/KEY                  status, under its author's lease
//	calls/NODE/DRIVER/VOLUME   a call and then its answer, under the controller's lease
//
// It never compacts history, which belongs to all of etcd's users: run etcd
// with --auto-compaction-retention.
//
// It makes etcd's gRPC calls itself. The client library resumes a broken watch
// in silence, and does not say whether a failed write was ever sent.
package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/belay-storage/belay/internal/core/store"
)

// DefaultPrefix is above belay's keys unless Config says otherwise.
const DefaultPrefix = "/belay/"

const (
	statePrefix   = "state/"
	presentPrefix = "present/"
	leaderKey     = "leader"
	notesPrefix   = "notes/"
	callsPrefix   = "calls/"
)

// Config says where the cluster's state is.
type Config struct {
	// Endpoints are URLs, all http or all https.
	Endpoints []string
	// Prefix is given a final slash if it has none.
	Prefix string
	// CA, Cert and Key name PEM files. Without CA the system's authorities are
	// trusted. Cert and Key are read for each connection, so they can be renewed.
	CA, Cert, Key string
}

// Exposed returns the endpoints that are reached over a network without TLS.
func Exposed(endpoints []string) []string {
	return slices.DeleteFunc(slices.Clone(endpoints), func(endpoint string) bool {
		at, err := url.Parse(endpoint)
		return err == nil && (at.Scheme == "https" || strings.EqualFold(at.Hostname(), "localhost") || net.ParseIP(at.Hostname()).IsLoopback())
	})
}

// Client is a connection to etcd, which is made again whenever it breaks.
type Client struct {
	// life is set by SetLife.
	life string

	conn      *clientv3.Client
	kv        pb.KVClient
	leases    pb.LeaseClient
	watches   pb.WatchClient
	endpoints string
	prefix    string
	// full is set from when etcd says that it has no space until its alarm is off.
	full atomic.Bool
}

// Open checks the settings. It does not wait for etcd.
func Open(config Config) (*Client, error) {
	secure, err := config.secure()
	if err != nil {
		return nil, err
	}
	var security *tls.Config
	if secure {
		security, err = config.tls()
		if err != nil {
			return nil, err
		}
	}
	conn, err := clientv3.New(clientv3.Config{
		Endpoints: config.Endpoints,
		TLS:       security,
		Logger:    zap.NewNop(),
		// This counts attempts. With more, a write that timed out on the server is sent again.
		MaxUnaryRetries: 1,
		// gRPC pings no sooner. This takes a silent member out of the rotation.
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: callTimeout,
		DialOptions: []grpc.DialOption{
			grpc.WithDefaultCallOptions(grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32)),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
				MinConnectTimeout: 5 * time.Second,
			}),
		},
	})
	if err != nil {
		return nil, fmt.Errorf("set up the connection to etcd: %w", err)
	}
	return &Client{
		conn:      conn,
		kv:        pb.NewKVClient(conn.ActiveConnection()),
		leases:    pb.NewLeaseClient(conn.ActiveConnection()),
		watches:   pb.NewWatchClient(conn.ActiveConnection()),
		endpoints: strings.Join(config.Endpoints, ","),
		prefix:    strings.TrimSuffix(cmp.Or(config.Prefix, DefaultPrefix), "/") + "/",
	}, nil
}

// Close ends all calls, watches and presences. It revokes no lease.
func (c *Client) Close() error {
	if err := c.conn.Close(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// Store returns the cluster's state, for writes that need no leadership.
func (c *Client) Store() store.Store { return c.keys(statePrefix) }

func (c *Client) keys(prefix string) keyspace { return keyspace{client: c, prefix: c.prefix + prefix} }

func (c Config) secure() (bool, error) {
	if len(c.Endpoints) == 0 {
		return false, errors.New("no etcd endpoint: give a URL such as https://etcd1:2379")
	}
	var scheme string
	for _, endpoint := range c.Endpoints {
		at, err := url.Parse(endpoint)
		switch {
		case strings.Contains(endpoint, "@"):
			return false, errors.New("an etcd endpoint has a user name or password in it: use a client certificate")
		case err != nil, at.Scheme != "http" && at.Scheme != "https", at.Hostname() == "", at.Port() == "",
			strings.TrimSuffix(endpoint, "/") != at.Scheme+"://"+at.Host:
			return false, fmt.Errorf("etcd endpoint %q: write it as https://HOST:PORT or http://HOST:PORT", endpoint)
		case scheme != "" && scheme != at.Scheme:
			return false, errors.New("the etcd endpoints mix http and https: use one for all")
		}
		scheme = at.Scheme
	}
	if scheme == "http" && c.CA+c.Cert+c.Key != "" {
		return false, errors.New("certificates are given, but the etcd endpoints are http and would not use them: write https")
	}
	return scheme == "https", nil
}

func (c Config) tls() (*tls.Config, error) {
	security := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CA != "" {
		pem, err := os.ReadFile(c.CA)
		if err != nil {
			return nil, fmt.Errorf("etcd's CA certificate: %w", err)
		}
		security.RootCAs = x509.NewCertPool()
		if !security.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("etcd's CA certificate: %s holds no certificate in PEM form", c.CA)
		}
	}
	if (c.Cert == "") != (c.Key == "") {
		return nil, errors.New("a client certificate for etcd needs its key: give both files, or neither")
	}
	if c.Cert == "" {
		return security, nil
	}
	security.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(c.Cert, c.Key)
		if err != nil {
			return nil, fmt.Errorf("client certificate %s for etcd, with key %s: %w", c.Cert, c.Key, err)
		}
		return &pair, nil
	}
	_, err := security.GetClientCertificate(nil)
	return security, err
}
