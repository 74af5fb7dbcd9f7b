package boltfile

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

type records = map[string][]byte

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, path string, options Options) (*File, Loaded) {
	t.Helper()
	f, loaded, err := Open(path, options)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	return f, loaded
}

func newPath(t testing.TB) string { return filepath.Join(sandbox.Dir(t), "file.db") }

func same(a, b records) bool { return maps.EqualFunc(a, b, bytes.Equal) }

func numbered(n, size int) records {
	all := records{}
	for i := range n {
		all[fmt.Sprintf("key%04d", i)] = fmt.Appendf(bytes.Repeat([]byte{'v'}, size), "value%04d", i)
	}
	return all
}

// sample returns a file without its reserve. It has branch, leaf, overflow and
// free pages, and its last commit added the record "last".
func sample(t testing.TB) ([]byte, records) {
	path := newPath(t)
	f, _ := open(t, path, Options{})
	all := numbered(60, 200)
	all["big"], all["empty"] = bytes.Repeat([]byte("big"), 3000), []byte{}
	must(t, f.Write(all))
	all["last"] = []byte("last")
	must(t, f.Write(records{"last": all["last"]}))
	m, _ := (&pages{file: f.file}).newestMeta()
	must(t, f.Close())
	file, err := os.ReadFile(path)
	must(t, err)
	return file[:(m.pages+1)*pageSize], all
}

func place(t testing.TB, file []byte) string {
	path := newPath(t)
	must(t, os.WriteFile(path, file, 0o600))
	return path
}

func wantUntouched(t *testing.T, path string, file []byte) {
	t.Helper()
	now, _ := os.ReadFile(path)
	if names, _ := filepath.Glob(path + "*"); !bytes.Equal(now, file) || len(names) != 1 {
		t.Errorf("%s was changed, or is not alone: %v", path, names)
	}
}

func TestMissingFileIsMadeForItsOwnerAlone(t *testing.T) {
	path := newPath(t)
	_, loaded := open(t, path, Options{ReadOnly: true})
	if n, err := Count(path); !loaded.Missing || n != 0 || err != nil {
		t.Fatalf("%+v, %d, %v", loaded, n, err)
	}
	must(t, os.WriteFile(path+".new", []byte("left by a crash"), 0o600))
	_, loaded = open(t, path, Options{})
	if info, err := os.Stat(path); !loaded.Missing || loaded.Damage != "" || err != nil || info.Mode() != 0o600 {
		t.Fatalf("%+v, %v, %v", loaded, info, err)
	}
}

func TestLinkToAMissingFileIsNotReplaced(t *testing.T) {
	path := newPath(t)
	must(t, os.Symlink(newPath(t), path))
	_, _, openErr := Open(path, Options{})
	if _, err := os.Readlink(path); err != nil || openErr == nil {
		t.Fatalf("open: %v; the link: %v", openErr, err)
	}
}

func TestDamageIsReportedAndKeptAside(t *testing.T) {
	good, all := sample(t)
	newest := 0
	if native.Uint64(good[pageSize+64:]) > native.Uint64(good[64:]) {
		newest = pageSize
	}
	for name, test := range map[string]struct {
		damage  func([]byte) []byte
		survive int
	}{
		"zero length":      {func([]byte) []byte { return []byte{} }, 0},
		"garbage":          {func(f []byte) []byte { return bytes.Repeat([]byte("junk"), len(f)) }, 0},
		"only meta pages":  {func(f []byte) []byte { return f[:2*pageSize] }, 0},
		"last pages cut":   {func(f []byte) []byte { return f[:len(f)-pageSize-1] }, 0},
		"newest meta page": {func(f []byte) []byte { f[newest+40]++; return f }, len(all) - 1},
		"older meta page":  {func(f []byte) []byte { f[pageSize-newest+40]++; return f }, len(all)},
		"one value":        {func(f []byte) []byte { return bytes.ReplaceAll(f, []byte("value0030"), []byte("valuE0030")) }, len(all) - 1},
		"one page": {func(f []byte) []byte {
			clear(f[bytes.Index(f, []byte("value0030"))/pageSize*pageSize:][:pageSize])
			return f
		}, len(all) - 12},
		"an older record with a good checksum": {func(f []byte) []byte {
			return bytes.ReplaceAll(f, seal("last", []byte("last")), seal("last", []byte("past")))
		}, len(all)},
	} {
		t.Run(name, func(t *testing.T) {
			bad := test.damage(bytes.Clone(good))
			path := place(t, bad)
			if _, loaded := open(t, path, Options{ReadOnly: true}); loaded.Damage == "" || len(loaded.Records) > 0 {
				t.Errorf("without salvage: %q and %d records", loaded.Damage, len(loaded.Records))
			}
			wantUntouched(t, path, bad)

			f, loaded := open(t, path, Options{Salvage: true})
			kept := path + ".damaged-1"
			if !strings.Contains(loaded.Damage, kept) || len(loaded.Records) < test.survive {
				t.Fatalf("%q, and %d records", loaded.Damage, len(loaded.Records))
			}
			wantUntouched(t, kept, bad)
			loaded.Records["after"] = []byte("after")
			must(t, f.Write(records{"after": []byte("after")}))
			must(t, f.Close())
			if _, again := open(t, path, Options{}); again.Damage != "" || !same(again.Records, loaded.Records) {
				t.Errorf("the fresh file: %q and %d records", again.Damage, len(again.Records))
			}
		})
	}
}

func TestOlderMetaPageThatMissedAWriteIsNoDamage(t *testing.T) {
	path := newPath(t)
	f, _ := open(t, path, Options{})
	m, _ := (&pages{file: f.file}).newestMeta()
	before, err := os.ReadFile(path)
	must(t, err)
	must(t, errors.Join(f.Write(records{"a": {}}), f.Write(records{"b": {}})))
	missed := int64(m.txid+1) % 2 * pageSize
	_, err = f.file.WriteAt(before[missed:][:pageSize], missed)
	must(t, errors.Join(err, f.Close()))
	if _, loaded := open(t, path, Options{}); loaded.Damage != "" || len(loaded.Records) != 2 {
		t.Errorf("%+v", loaded)
	}
}

// checkCorrupted wants no invented record, and if no damage is found, every
// record and a file that bbolt itself finds sound.
func checkCorrupted(t *testing.T, path string, all records, where string) {
	_, loaded, err := Open(path, Options{ReadOnly: true, Salvage: true})
	must(t, err)
	for key, value := range loaded.Records {
		if want, ok := all[key]; !ok || !bytes.Equal(value, want) {
			t.Fatalf("%s: the record %q is invented", where, key)
		}
	}
	if loaded.Damage != "" {
		return
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true})
	must(t, err)
	defer db.Close()
	err = db.View(func(tx *bbolt.Tx) (err error) {
		for fault := range tx.Check() {
			err = fault
		}
		return err
	})
	if err != nil || !same(loaded.Records, all) {
		t.Fatalf("%s: the damage went unseen: %v", where, err)
	}
}

func TestNoBadByteInAPageHeaderGoesUnseen(t *testing.T) {
	good, all := sample(t)
	path := place(t, good)
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	for page := 0; page < len(good); page += pageSize {
		for at := page; at < page+160; at++ {
			for _, b := range []byte{good[at] ^ 1, good[at] ^ 0x82, good[at]} {
				_, err := file.WriteAt([]byte{b}, int64(at))
				must(t, err)
				if b != good[at] {
					checkCorrupted(t, path, all, fmt.Sprintf("%#x at byte %d of page %d", b, at-page, page/pageSize))
				}
			}
		}
	}
}

func FuzzCorruption(f *testing.F) {
	good, all := sample(f)
	path := newPath(f)
	f.Add(uint8(4), uint16(10), []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0x7f})
	f.Add(uint8(2), uint16(24), []byte{2, 0, 0, 0, 0, 0, 0, 0})
	f.Fuzz(func(t *testing.T, page uint8, at uint16, patch []byte) {
		bad := bytes.Clone(good)
		copy(bad[(int(page)*pageSize+int(at))%len(bad):], patch)
		must(t, os.WriteFile(path, bad, 0o600))
		checkCorrupted(t, path, all, "patched")
	})
}

func TestNewerFormatIsRefusedAndUntouched(t *testing.T) {
	for _, fixture := range []string{"../../../agent/journal/testdata/format1.db", "../bolt/testdata/format1.db"} {
		file, err := os.ReadFile(fixture)
		must(t, err)
		f, loaded := open(t, place(t, file), Options{})
		if loaded.Damage != "" || len(loaded.Records) == 0 {
			t.Fatalf("%s: %+v", fixture, loaded)
		}
		must(t, f.db.Update(func(tx *bbolt.Tx) error {
			return errors.Join(
				tx.Bucket([]byte(headerBucket)).Put([]byte(formatKey), seal(formatKey, []byte("2"))),
				tx.DeleteBucket([]byte(recordsBucket)))
		}))
		must(t, f.Close())
		newer, err := os.ReadFile(f.path)
		must(t, err)
		_, _, openErr := Open(f.path, Options{Salvage: true})
		if _, err := Count(f.path); !errors.Is(err, errNewer) || !errors.Is(openErr, errNewer) {
			t.Errorf("open: %v; count: %v", openErr, err)
		}
		wantUntouched(t, f.path, newer)
	}
}

func TestReadersNeedNoLockAndASecondWriterIsRefused(t *testing.T) {
	path := newPath(t)
	f, _ := open(t, path, Options{})
	must(t, f.Write(numbered(50, 100)))
	done := make(chan error, 1)
	go func() {
		var err error
		for size := 0; size < 100 && err == nil; size++ {
			err = f.Write(numbered(50, size))
		}
		done <- err
	}()
	for writing := true; writing; writing = len(done) == 0 {
		_, loaded, openErr := Open(path, Options{ReadOnly: true})
		if n, err := Count(path); n != 50 || err != nil || openErr != nil || len(loaded.Records) != 50 {
			t.Fatalf("counted %d, %v; read %q, %v", n, err, loaded.Damage, openErr)
		}
	}
	must(t, <-done)
	if _, _, err := Open(path, Options{}); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("a second writer: %v", err)
	}
}

func TestFileTruncatedWhileOpenFailsWritesWithoutACrash(t *testing.T) {
	path := newPath(t)
	f, _ := open(t, path, Options{})
	must(t, f.Write(numbered(50, 100)))
	must(t, os.Truncate(path, 0))
	first, second := f.Write(records{"a": {}}), f.Write(records{"a": {}})
	if first == nil || !errors.Is(second, ErrUnchanged) {
		t.Fatalf("%v, then %v", first, second)
	}
	must(t, f.Close())
	if _, loaded := open(t, path, Options{}); loaded.Damage == "" {
		t.Error("no damage is reported")
	}
}

func BenchmarkOpen5000(b *testing.B) {
	f, _ := open(b, newPath(b), Options{})
	must(b, errors.Join(f.Write(numbered(5000, 1000)), f.Close()))
	for b.Loop() {
		again, _ := open(b, f.path, Options{})
		must(b, again.Close())
	}
}
