package boltfile

import (
	"bytes"
	"errors"
	"io"
	"os"
)

// Erase removes some records from a file that is not open, and every trace of
// their earlier values. A sound file stays sound.
func Erase(path string, unwanted func(key string) bool) error {
	_, loaded, err := Open(path, Options{ReadOnly: true})
	if err != nil || loaded.Missing {
		return err
	}
	if loaded.Damage != "" {
		return eraseDamaged(path, unwanted)
	}
	deletions := map[string][]byte{}
	for key := range loaded.Records {
		if unwanted(key) {
			deletions[key] = nil
		}
	}
	file, _, err := Open(path, Options{Name: "erase"})
	if err != nil {
		return err
	}
	err = file.Write(deletions)
	if err == nil {
		err = file.Wipe(true)
	}
	return errors.Join(err, file.Close())
}

// eraseDamaged cannot follow the file's tree, and a stray page of a long value
// does not say whose it is. So it keeps what it can tell is wanted, on any page,
// and overwrites the rest.
func eraseDamaged(path string, unwanted func(key string) bool) error {
	file, err := openRegular(path, os.O_RDWR)
	if err != nil {
		return err
	}
	defer file.Close()
	content, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	kept := make([]byte, len(content))
	for at := 0; at+pageHeaderSize <= len(content); at += pageSize {
		if native.Uint64(content[at:]) == uint64(at/pageSize) {
			copyWanted(kept[at:], content[at:], unwanted)
		}
	}
	if bytes.Equal(kept, content) {
		return nil
	}
	if _, err := file.WriteAt(kept, 0); err != nil {
		return err
	}
	return file.Sync()
}

// copyWanted copies the page at the start of from, less the values that are
// unwanted or fail their checksum.
func copyWanted(to, from []byte, unwanted func(key string) bool) {
	kind, count := native.Uint16(from[8:]), int(native.Uint16(from[10:]))
	if kind == metaPage || kind == branchPage || kind == freelistPage {
		copy(to, from[:min(pageSize, len(from))])
	}
	if kind != leafPage {
		return
	}
	copy(to, from[:pageHeaderSize])
	for at := pageHeaderSize; at < pageHeaderSize+count*elementSize && at+elementSize <= len(from); at += elementSize {
		field := func(n int) int64 { return int64(native.Uint32(from[at+4*n:])) }
		keyAt := int64(at) + field(1)
		valueAt := keyAt + field(2)
		end := valueAt + field(3)
		if field(0) > 1 || end > int64(len(from)) {
			continue
		}
		copy(to[at:], from[at:at+elementSize])
		key, value := string(from[keyAt:valueAt]), from[valueAt:end]
		switch _, sound := unseal(key, value); {
		case sound && !unwanted(key):
			copy(to[keyAt:], from[keyAt:end])
		case (key == headerBucket || key == recordsBucket) && len(value) >= bucketHeaderSize:
			inline := valueAt + bucketHeaderSize
			copy(to[keyAt:], from[keyAt:inline])
			if end-inline >= pageHeaderSize && native.Uint16(from[inline+8:]) == leafPage {
				copyWanted(to[inline:end], from[inline:end], unwanted)
			}
		}
	}
}
