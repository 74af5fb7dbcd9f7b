package seal

import (
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/local/memory"
	"github.com/belay-storage/belay/internal/store/nodekey"
)

type site struct {
	*testing.T
	store store.Store
}

func newSite(t *testing.T) site {
	s := site{t, memory.New()}
	s.must(cluster.Found(t.Context(), s.store, "cluster", "store"))
	return s
}

func (s site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s site) join(name string) *Keyring {
	root := s.TempDir()
	key, err := nodekey.Ensure(root)
	s.must(err)
	s.must(cluster.Announce(s.Context(), s.store, name, model.Member{Format: model.Format, Key: key.Public()}, false))
	return NewKeyring(root, name)
}

func (s site) put(to store.Store, key string, value []byte) {
	_, err := to.Commit(s.Context(), store.Txn{Put: map[string][]byte{key: value}})
	s.must(err)
}

func (s site) get(from store.Store, key string) []byte {
	entry, err := from.Get(s.Context(), key)
	s.must(err)
	return entry.Value
}

func (s site) write(k *Keyring, name, password string) {
	s.put(k.ForUse(s.store), "secrets/default/"+name, model.Encode(api.Data{Values: map[string][]byte{"password": []byte(password)}}))
}

// want takes the password, or a part of the reason that there is none.
func (s site) want(k *Keyring, name, want string) {
	s.Helper()
	secrets, err := store.ReadSecrets(s.Context(), k.ForUse(s.store), api.Ref{Namespace: "default", Name: name})
	if err == nil && secrets["password"] != want || err != nil && !strings.Contains(err.Error(), want) {
		s.Errorf("node %s read %q (%v) from %s, want %q", k.node, secrets["password"], err, name, want)
	}
}

func TestForgottenNodeCannotOpenLaterSecrets(t *testing.T) {
	s := newSite(t)
	a, b := s.join("a"), s.join("b")
	s.write(a, "earlier", "hunter2")
	s.put(s.store, model.MemberKey("b"), nil)
	s.write(a, "later", "hunter3")
	s.must(a.Share(t.Context(), s.store))
	s.want(a, "earlier", "hunter2")
	s.want(a, "later", "hunter3")
	s.want(b, "earlier", "hunter2")
	s.want(b, "later", "has not been given its key")
}

func TestValueOpensOnlyUnderItsOwnName(t *testing.T) {
	s := newSite(t)
	a := s.join("a")
	s.write(a, "key", "hunter2")
	s.put(s.store, "secrets/default/copy", s.get(s.store, "secrets/default/key"))
	s.want(a, "copy", "changed in the store")
}

func TestNodeWithoutTheKeyLosesNoValueThatItStoresAgain(t *testing.T) {
	s := newSite(t)
	a := s.join("a")
	s.write(a, "key", "hunter2")
	b := s.join("b")
	s.put(b.ForAPI(s.store), "secrets/default/key", s.get(b.ForAPI(s.store), "secrets/default/key"))
	s.want(b, "key", "has not been given its key")
	s.must(a.Share(t.Context(), s.store))
	s.want(b, "key", "hunter2")
}

func TestReaderThatKnowsNothingOfSealingFails(t *testing.T) {
	s := newSite(t)
	s.write(s.join("a"), "key", "hunter2")
	if data, _, err := store.Read[api.Data](t.Context(), s.store, "secrets/default/key"); err == nil {
		t.Errorf("it read %+v", data)
	}
}
