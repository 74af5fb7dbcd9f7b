package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"errors"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

const keySize = 32

// secret is an api.Data in any of three forms: open, sealed as it is stored, or
// described. Its metadata is the same in all, so the controller needs no key.
type secret struct {
	api.Meta
	Values    json.RawMessage `json:"values,omitempty"`
	Immutable bool            `json:"immutable,omitempty"`
	Status    api.Status      `json:"status,omitzero"`
	Sealed    *envelope       `json:"sealed,omitempty"`
}

// envelope has each value sealed by itself, which adds only a few bytes to it.
// Sealing the JSON would make the largest secret too large for etcd.
type envelope struct {
	Key       string            `json:"key"`
	Values    map[string][]byte `json:"values,omitempty"`
	Immutable bool              `json:"immutable,omitempty"`
}

// placeholder is not a map, so that a reader who knows nothing of sealing fails,
// and does not take the secret for an empty one.
var placeholder = json.RawMessage(`"sealed"`)

func cipherOf(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// place ties a value to its secret and its name, so that it opens nowhere else.
func place(at, name string) []byte { return []byte(at + "\x00" + name) }

func (s secret) seal(at, id string, key []byte) (*envelope, error) {
	aead, err := cipherOf(key)
	if err != nil {
		return nil, err
	}
	var values map[string][]byte
	if s.Values != nil && json.Unmarshal(s.Values, &values) != nil {
		return nil, errors.New("its values cannot be read") // the parser's error could quote them
	}
	for name, value := range values {
		values[name] = aead.Seal(nil, nil, value, place(at, name))
	}
	return &envelope{Key: id, Values: values, Immutable: s.Immutable}, nil
}

func (s secret) stored() []byte {
	return model.Encode(secret{Meta: s.Meta, Values: placeholder, Sealed: s.Sealed})
}

func (s secret) open(at string, key []byte) ([]byte, error) {
	aead, err := cipherOf(key)
	if err != nil {
		return nil, err
	}
	data := api.Data{Meta: s.Meta, Values: map[string][]byte{}, Immutable: s.Sealed.Immutable}
	for name, sealed := range s.Sealed.Values {
		data.Values[name], err = aead.Open([]byte{}, nil, sealed, place(at, name))
		if err != nil {
			return nil, lockedError{errors.New("its sealed values were changed in the store; apply the secret again")}
		}
	}
	return model.Encode(data), nil
}

// described returns a secret that cannot be opened, with the names of its values and the
// reason. It keeps the envelope, so that it can be stored again with other metadata. It is
// never immutable, since applying it again may be the only way to get it back.
func (s secret) described(why error) []byte {
	names := map[string][]byte{}
	for name := range s.Sealed.Values {
		names[name] = nil
	}
	s.Values, s.Status = model.Encode(names), api.Status{State: api.StateWaiting, Reason: why.Error()}
	return model.Encode(s)
}
