package model

import (
	"encoding/json"
	"fmt"
)

// Encode returns an object's stored form.
func Encode[T any](object T) []byte {
	data, err := json.Marshal(object)
	if err != nil {
		panic(err) // every stored type is plain data
	}
	return data
}

// Decode reads the stored form of the object under a key. It returns nil if there is none.
func Decode[T any](key string, value []byte) (*T, error) {
	if value == nil {
		return nil, nil
	}
	object := new(T)
	if json.Unmarshal(value, object) != nil {
		// The parser's error is left out because it can quote a secret.
		return nil, fmt.Errorf("the store's key %s cannot be read; restore the store from a backup", key)
	}
	return object, nil
}
