package csi

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/belay-storage/belay/internal/core/scrub"
)

const (
	// keptSent bounds the values that are remembered from earlier calls.
	keptSent = 256
	// shortestSecret keeps a value such as "1" from garbling every error.
	shortestSecret = 4
	lookupTimeout  = 2 * time.Second
)

// SecretValues returns the values of every secret in the store.
type SecretValues func(context.Context) ([]string, error)

// knownSecrets is all that a driver could quote. A driver may keep the credentials
// of one call, which an earlier belay may have made, and quote them in another.
type knownSecrets struct {
	lookup SecretValues

	mu sync.Mutex
	// sent outlasts a secret's replacement, and stored an outage of the store.
	sent, stored []string
}

// quotingError is a driver's answer, with the values that failure must hide in it.
type quotingError struct {
	answer *status.Status
	values []string
}

func (e *quotingError) Error() string { return e.answer.Code().String() }

// GRPCStatus gives gRPC the answer as the driver gave it.
func (e *quotingError) GRPCStatus() *status.Status { return e.answer }

// intercept is a grpc.UnaryClientInterceptor.
func (k *knownSecrets) intercept(
	ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	if carrier, ok := request.(interface{ GetSecrets() map[string]string }); ok {
		k.remember(carrier.GetSecrets())
	}
	err := invoke(ctx, method, request, reply, conn, options...)
	if err == nil {
		return nil
	}
	// A handshake is repeated every second, and must not wait for the store.
	if strings.Contains(method, "Volume") || strings.Contains(method, "Snapshot") {
		k.refresh(ctx)
	}
	return &quotingError{status.Convert(err), k.values()}
}

func (k *knownSecrets) remember(secrets map[string]string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, value := range secrets {
		if !slices.Contains(k.sent, value) {
			k.sent = append(k.sent[max(0, len(k.sent)-keptSent+1):], value)
		}
	}
}

func (k *knownSecrets) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	stored, err := k.lookup(ctx)
	k.mu.Lock()
	defer k.mu.Unlock()
	if err == nil {
		k.stored = stored
	}
}

func (k *knownSecrets) values() []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	var values []string
	for _, value := range slices.Concat(k.sent, k.stored) {
		if len(value) >= shortestSecret {
			values = append(values, scrub.Values(map[string]string{"": value}, nil)...)
		}
	}
	return values
}
