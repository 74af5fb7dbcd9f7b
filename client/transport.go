package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
)

// socketName is the name of the API's socket in a root.
const socketName = "belay.sock"

// ErrUnreachable is wrapped, beside its cause, by the error of a request whose
// connection could not be made or was lost. The request may have taken effect.
// For a caller that may not open the socket, the cause is [os.ErrPermission].
var ErrUnreachable = errors.New("belay cannot be reached")

// Client is a connection to one belay. It is safe for concurrent use.
type Client struct {
	transport *http.Transport
}

// New returns a client of the belay that serves root. It connects on first use.
func New(root string) *Client {
	return NewWithDialer(func(ctx context.Context) (net.Conn, error) {
		conn, err := dialRoot(ctx, root)
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) {
			err = fmt.Errorf("%w; start `belay serve` on that root", err)
		}
		return conn, err
	})
}

// NewWithDialer returns a client whose connections are made by dial.
func NewWithDialer(dial func(context.Context) (net.Conn, error)) *Client {
	return &Client{transport: &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		DisableCompression:  true,
		MaxIdleConnsPerHost: 16,
	}}
}

// Close closes the idle connections. Requests in flight end with their contexts.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

func dialRoot(ctx context.Context, root string) (net.Conn, error) {
	var dialer net.Dialer
	socket := filepath.Join(root, socketName)
	// A leading @ would name an abstract socket, which anyone may bind.
	if len(socket) < len(unix.RawSockaddrUnix{}.Path) && socket[0] != '@' {
		return dialer.DialContext(ctx, "unix", socket)
	}
	file, err := os.OpenFile(socket, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	conn, err := dialer.DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", socket, err)
	}
	return conn, nil
}

type request struct {
	method string
	route  string
	query  url.Values
	body   any
}

func call[T any](ctx context.Context, c *Client, r request) (T, error) {
	var answer T
	err := stream(ctx, c, r, func(value T) bool {
		answer = value
		return false
	})
	return answer, err
}

// stream passes each line of the answer to more, until that returns false. The
// server never ends an answer before then, so its end is a lost connection.
func stream[T any](ctx context.Context, c *Client, r request, more func(T) bool) error {
	var body bytes.Buffer
	contentType := "application/json"
	if manifest, ok := r.body.(Manifest); ok {
		body.Write(manifest.Text)
		contentType = "application/yaml"
	} else if r.body != nil {
		if err := json.NewEncoder(&body).Encode(r.body); err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, r.method, "http://belay/v1/"+r.route+"?"+r.query.Encode(), &body)
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", contentType)
	response, err := c.transport.RoundTrip(req)
	if err != nil {
		return lost(ctx, err)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusRequestHeaderFieldsTooLarge {
		// net/http sends this one itself, as plain text.
		return &api.Error{Code: api.CodeInvalid, Message: "a name or path in the request is too long; belay reads 64 KiB of them"}
	}
	for lines := bufio.NewReader(response.Body); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return lost(ctx, err)
		}
		value, err := decode[T](response, line)
		if err != nil || !more(value) {
			return err
		}
	}
}

func decode[T any](response *http.Response, line []byte) (value T, err error) {
	var refusal struct {
		Error *api.Error `json:"error"`
	}
	err = json.Unmarshal(line, &refusal)
	switch {
	case err == nil && refusal.Error != nil:
		return value, refusal.Error
	case response.StatusCode != http.StatusOK:
		return value, fmt.Errorf("the socket answered %q, so it may not be belay that listens there", response.Status)
	}
	if err := json.Unmarshal(line, &value); err != nil {
		return value, fmt.Errorf("read belay's answer: %w", err)
	}
	return value, nil
}

func lost(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w: %w", ErrUnreachable, err)
}
