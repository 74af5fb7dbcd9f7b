package bolt

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/local/boltfile"
)

const secretKey = "secrets/default/key"

// secretOf repeats a word of six letters, so that every part of its base64 shows it.
func secretOf(word string, times int) []byte {
	return model.Encode(api.Data{Values: map[string][]byte{"password": []byte(strings.Repeat(word, times))}})
}

func holds(t *testing.T, path, word string) bool {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return bytes.Contains(content, []byte(base64.StdEncoding.EncodeToString([]byte(word))))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReplacedOrDeletedSecretLeavesTheFileAtOnce(t *testing.T) {
	for _, times := range []int{1, 50_000} {
		path := filepath.Join(t.TempDir(), "store.db")
		s, _, err := Open(path, false)
		check(t, err)
		put := func(key string, value []byte) {
			_, err := s.Commit(t.Context(), store.Txn{Put: map[string][]byte{key: value}})
			check(t, err)
		}
		put(secretKey, secretOf("first!", times))
		for i := range 5 {
			put(fmt.Sprint("volumes/", i), bytes.Repeat([]byte("v"), 3000))
		}
		put(secretKey, secretOf("second", 1))
		if holds(t, path, "first!") || !holds(t, path, "second") {
			t.Errorf("a secret of %d words is still there after it was replaced", times)
		}
		put(secretKey, nil)
		if holds(t, path, "second") {
			t.Error("the secret is still there after it was deleted")
		}
		check(t, s.Close())
		wantVolumes(t, path, 5)
	}
}

func wantVolumes(t *testing.T, path string, want int) {
	t.Helper()
	s, opened, err := Open(path, true)
	check(t, err)
	defer s.Close()
	if entries, _, err := s.List(t.Context(), "volumes/"); len(entries) != want || opened.Damage != "" {
		t.Errorf("%s has %d volumes: %v %s", path, len(entries), err, opened.Damage)
	}
}

// unwiped writes a store as a belay does that is killed before it wipes.
func unwiped(t *testing.T, path string) {
	file, _, err := boltfile.Open(path, boltfile.Options{})
	check(t, err)
	check(t, file.Write(map[string][]byte{"/" + secretKey: record(1, secretOf("first!", 50_000)), "/volumes/db": record(1, []byte("its handle"))}))
	check(t, file.Write(map[string][]byte{"/" + secretKey: record(2, secretOf("second", 1))}))
	check(t, file.Close())
	if !holds(t, path, "first!") {
		t.Fatal("there is nothing to wipe")
	}
}

func TestWhatAKilledWriterLeftIsWiped(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	unwiped(t, path)
	s, _, err := Open(path, false)
	check(t, err)
	check(t, s.WipeLeftovers())
	check(t, s.Close())
	if holds(t, path, "first!") || !holds(t, path, "second") {
		t.Error("the earlier value is there, or the present one is not")
	}
	wantVolumes(t, path, 1)
}

func TestStoresThatWereSetAsideKeepAllButTheirSecrets(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	for _, suffix := range []string{".joined-1", ".damaged-1", ".backup-1", ".of-another-root"} {
		unwiped(t, path+suffix)
	}
	check(t, os.Link(path+".of-another-root", path+".foreign-1"))
	damaged, err := os.ReadFile(path + ".damaged-1")
	check(t, err)
	clear(damaged[:8192])
	check(t, os.WriteFile(path+".damaged-1", damaged, 0o600))
	check(t, os.WriteFile(path+".damaged-2", []byte("never a store"), 0o600))

	copied := filepath.Join(filepath.Dir(path), "copied-1", "store.db")
	check(t, os.Mkdir(filepath.Dir(copied), 0o700))
	unwiped(t, copied)

	check(t, EraseSetAside(filepath.Dir(path)))
	if holds(t, copied, "first!") || holds(t, copied, "second") {
		t.Error("a copied root's store has the secrets")
	}
	for suffix, want := range map[string]bool{".joined-1": false, ".foreign-1": false, ".damaged-1": false, ".backup-1": true, ".of-another-root": true} {
		if holds(t, path+suffix, "first!") != want || holds(t, path+suffix, "second") != want {
			t.Errorf("want %v of whether %s has the secrets", want, suffix)
		}
	}
	wantVolumes(t, path+".joined-1", 1)
	wantVolumes(t, path+".foreign-1", 1)
	for suffix, want := range map[string]string{".damaged-1": "its handle", ".damaged-2": "never a store"} {
		if content, _ := os.ReadFile(path + suffix); !bytes.Contains(content, []byte(want)) {
			t.Errorf("%s has lost %q", suffix, want)
		}
	}
}
