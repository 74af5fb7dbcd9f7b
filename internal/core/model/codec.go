package model

import (
	"encoding/json"
)

// Encode returns an object's stored form.
func Encode[T any](object T) []byte {
	data, err := json.Marshal(object)
	if err != nil {
		panic(err) // every stored type is plain data
	}
	return data
}
