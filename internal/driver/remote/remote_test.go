package remote

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/store/etcd"
)

// The calls as the first release writes and reads them.
const (
	storedCreate = `{"format":1,"driver":"dir","create":{"Name":"v","Size":7,"Parameters":null,"AccessModes":null,"Block":false,` +
		`"FSType":"","MountOptions":null,"Requisite":null,"Preferred":null,"Secrets":null}}`
	storedCreated = `{"Handle":"v","Size":7,"Attributes":null,"Topology":null}`
	storedDelete  = `{"format":1,"driver":"dir","delete":{"Handle":"v","Secrets":null}}`
)

const storedGrow = `{"format":2,"driver":"dir","method":"grow","request":{"Handle":"v","Size":7,"Secrets":null}}`

type growRequest struct {
	Handle  string
	Size    int64
	Secrets model.Secrets
}

type grower interface {
	Grow(context.Context, growRequest) (int64, error)
}

var grow = driver.Define(driver.Method{Name: "grow"}, grower.Grow, func(r growRequest) driver.Subject { return driver.Subject{Handle: r.Handle} })

// node is both the other node's driver and the way there. It notes what passes.
type node struct {
	driver.Driver
	keys, requests, results, calls []string
}

func (n *node) Create(_ context.Context, r driver.CreateRequest) (model.Created, error) {
	n.calls = append(n.calls, "create "+r.Name)
	return model.Created{Handle: r.Name, Size: r.Size}, nil
}

func (n *node) Delete(_ context.Context, r driver.DeleteRequest) error {
	n.calls = append(n.calls, "delete "+r.Handle)
	return fmt.Errorf("v: %w", &driver.Error{Code: driver.Busy, Message: "mounted", Kept: true})
}

func (n *node) Grow(_ context.Context, r growRequest) (int64, error) { return 2 * r.Size, nil }

func (n *node) Measure(context.Context, driver.MeasureRequest) (api.Usage, error) {
	return api.Usage{}, nil
}

func (n *node) carry(ctx context.Context, name, key string, request []byte) (etcd.Reply, error) {
	reply := Handler(name, func(string) driver.Driver { return n })(ctx, request)
	n.keys, n.requests, n.results = append(n.keys, key), append(n.requests, string(request)), append(n.results, string(reply.Result))
	return reply, nil
}

func connect() (*node, driver.Driver) {
	n := &node{}
	return n, Drivers(n.carry)("b", "dir")
}

var secrets = model.Secrets{"password": "hunter2"}

func TestCreateAndDeleteAreStoredAsTheFirstReleaseStoresThem(t *testing.T) {
	n, d := connect()
	if created, err := d.Create(t.Context(), driver.CreateRequest{Name: "v", Size: 7, Secrets: secrets}); err != nil || created.Handle != "v" || created.Size != 7 {
		t.Fatal(created, err)
	}
	if err := d.Delete(t.Context(), driver.DeleteRequest{Handle: "v", Secrets: secrets}); driver.CodeOf(err) != driver.Busy || !driver.Kept(err) || err.Error() != "v: mounted" {
		t.Fatal(err)
	}
	got := fmt.Sprint(n.keys, n.requests, n.results[0])
	if want := fmt.Sprint([]string{"dir/v", "dir/v"}, []string{storedCreate, storedDelete}, storedCreated); got != want {
		t.Fatalf("got  %s\nwant %s", got, want)
	}
}

func TestNewCallReachesTheNodeWithoutItsSecrets(t *testing.T) {
	n, d := connect()
	if size, err := grow(t.Context(), d, growRequest{"v", 7, secrets}); err != nil || size != 14 || n.requests[0] != storedGrow {
		t.Fatal(size, err, n.requests)
	}
}

func TestCreateWithANewFieldIsNotSentInAFormatThatWouldIgnoreIt(t *testing.T) {
	stored, err := encode("dir", &driver.Call{Method: driver.Method{Name: driver.CreateName}, Request: map[string]string{"Name": "v", "Later": "x"}})
	if want := `{"format":2,"driver":"dir","method":"create","request":{"Later":"x","Name":"v"}}`; string(stored) != want {
		t.Fatalf("got %s, %v", stored, err)
	}
}

func TestCallThatCannotBeReadWholeIsRefused(t *testing.T) {
	for _, stored := range []string{
		`{"format":2,"driver":"dir","method":"create","request":{"Later":"x","Name":"v"}}`,
		`{"format":2,"driver":"dir","method":"later","request":{}}`,
		`{"format":3,"driver":"dir","delete":{"Handle":"v"}}`,
		`{"format":1,"driver":"dir","create":{"Name":"v"},"delete":{"Handle":"v"}}`,
		`{"format":1,"driver":"dir"}`,
		`{`,
	} {
		n := &node{}
		if reply, _ := n.carry(t.Context(), "b", "dir/v", []byte(stored)); !strings.Contains(string(reply.Error), "same version") || n.calls != nil {
			t.Errorf("%s: replied %s after the calls %v", stored, reply.Error, n.calls)
		}
	}
}

func TestPublishAndItsFilesNeverLeaveTheNode(t *testing.T) {
	n, d := connect()
	err := d.Publish(t.Context(), driver.MountRequest{Files: []driver.File{{Path: "key", Data: []byte("hunter2")}}})
	if driver.CodeOf(err) != driver.Unimplemented || n.requests != nil {
		t.Fatal(err, n.requests)
	}
	reply, _ := n.carry(t.Context(), "b", "dir/v", []byte(`{"format":2,"driver":"dir","method":"unpublish","request":{"Handle":"v"}}`))
	if !strings.Contains(string(reply.Error), "only node b itself") {
		t.Fatalf("replied %s", reply.Error)
	}
}

func TestCallThatChangesNothingReplacesNoOther(t *testing.T) {
	n, d := connect()
	for range 2 {
		if _, err := driver.Measure(t.Context(), d, driver.MeasureRequest{Handle: "v"}); err != nil {
			t.Fatal(err)
		}
	}
	if n.keys[0] == n.keys[1] || !strings.HasPrefix(n.keys[0], "dir/.") {
		t.Fatal(n.keys)
	}
}
