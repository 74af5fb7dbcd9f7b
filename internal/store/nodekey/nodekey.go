// Package nodekey is a node's key pair. The private half never leaves a file in
// the root, and the public half is in the cluster's store.
//
// The file holds an Ed25519 key, which can sign a TLS handshake. The key that
// opens what is sealed for the node is derived from it.
package nodekey

import (
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/hpke"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/linux/durable"
)

// File is the key's name in the root.
const File = "node.key"

// Readers of PEM pass over the heading.
const (
	format  = 1
	heading = "belay node key, format %d\n"
)

var (
	kem  = hpke.DHKEM(ecdh.X25519())
	kdf  = hpke.HKDFSHA256()
	aead = hpke.AES256GCM()
)

// Key is a node's private key.
type Key struct {
	signing ed25519.PrivateKey
	opening hpke.PrivateKey
}

// Ensure is Read, and makes the key if the root has none.
func Ensure(dir string) (*Key, error) {
	key, err := Read(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	_, signing, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(signing)
	if err != nil {
		return nil, err
	}
	content := append(fmt.Appendf(nil, heading, format), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})...)
	if err := durable.WriteFile(filepath.Join(dir, File), content); err != nil {
		return nil, err
	}
	return derive(signing)
}

// Read returns the key of a root.
func Read(dir string) (*Key, error) {
	path := filepath.Join(dir, File)
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var version int
	_, _ = fmt.Sscanf(string(content), heading, &version) // without a heading it stays zero
	if version > format {
		return nil, fmt.Errorf("%s has format %d, and this belay reads up to %d; use a newer belay", path, version, format)
	}
	if block, _ := pem.Decode(content); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if signing, ok := parsed.(ed25519.PrivateKey); ok {
			return derive(signing)
		}
	}
	return nil, fmt.Errorf("%s is damaged; restore it from a backup or, if another node is running, move it away and restart belay", path)
}

func derive(signing ed25519.PrivateKey) (*Key, error) {
	seed, err := hkdf.Key(sha256.New, signing.Seed(), nil, "belay sealing key", sha256.Size)
	if err != nil {
		return nil, err
	}
	opening, err := kem.DeriveKeyPair(seed)
	if err != nil {
		return nil, err
	}
	return &Key{signing: signing, opening: opening}, nil
}

// Public returns the half that other nodes are given.
func (k *Key) Public() model.PublicKey {
	return model.PublicKey{Signing: k.signing.Public().(ed25519.PublicKey), Sealing: k.opening.PublicKey().Bytes()}
}

// Seal encrypts a message that only one node can open, and only for that purpose.
func Seal(to model.PublicKey, purpose string, message []byte) ([]byte, error) {
	public, err := kem.NewPublicKey(to.Sealing)
	if err != nil {
		return nil, err
	}
	return hpke.Seal(public, kdf, aead, []byte(purpose), message)
}

// Open undoes Seal.
func (k *Key) Open(purpose string, sealed []byte) ([]byte, error) {
	return hpke.Open(k.opening, kdf, aead, []byte(purpose), sealed)
}
