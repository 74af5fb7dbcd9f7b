package manifest

import (
	"encoding/base64"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

func readSecret(v value, meta api.Meta) api.Objects {
	v.only(commonFields + "data stringData immutable type")
	secret := api.Data{Meta: meta, Immutable: v.get("immutable").flag()}
	readValues(&secret, v.get("data"), func(_ string, entry value) []byte { return entry.base64("stringData") })
	readValues(&secret, v.get("stringData"), func(_ string, entry value) []byte { return []byte(entry.text()) })
	either(v.get("data"), v.get("stringData")).standsFor("data")
	return api.Objects{Secrets: []api.Data{secret}}
}

func readConfigMap(v value, meta api.Meta) api.Objects {
	v.only(commonFields + "data binaryData immutable")
	config := api.Data{Meta: meta, Immutable: v.get("immutable").flag()}
	readValues(&config, v.get("data"), func(_ string, entry value) []byte { return []byte(entry.text()) })
	readValues(&config, v.get("binaryData"), func(key string, entry value) []byte {
		if _, repeated := config.Values[key]; repeated {
			entry.fail("is in data too; keep one")
		}
		return entry.base64("data")
	})
	either(v.get("data"), v.get("binaryData")).standsFor("data")
	return api.Objects{ConfigMaps: []api.Data{config}}
}

func readValues(into *api.Data, v value, read func(key string, entry value) []byte) {
	for key, entry := range v.entries() {
		if err := validate.DataKey(key); err != nil {
			// The line is the key's, but the field leaves out what may be a secret.
			v.child(v.field, v.lines[entry.field], v.node).fail("%v", err)
		}
		if into.Values == nil {
			into.Values = map[string][]byte{}
		}
		into.Values[key] = read(key, entry)
	}
}

func (v value) base64(plainField string) []byte {
	// Line breaks, as in the output of base64(1), are ignored by the decoder.
	data, err := base64.StdEncoding.DecodeString(v.text())
	if err != nil {
		v.fail("is not base64; encode it, or put the plain text under %s", plainField)
	}
	return data
}
