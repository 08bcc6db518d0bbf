package document

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A Key is any bytes. It is saved as a string if it is text, and otherwise as
// {"hex": "..."}, because JSON would replace invalid UTF-8.
type Key string

type hexKey struct {
	Hex *string `json:"hex"`
}

// MarshalJSON implements [json.Marshaler].
func (k Key) MarshalJSON() ([]byte, error) {
	text := string(k)
	if utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl) {
		return json.Marshal(text)
	}
	digits := hex.EncodeToString([]byte(text))
	return json.Marshal(hexKey{&digits})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (k *Key) UnmarshalJSON(data []byte) error {
	if key, ok := (&Scanner{data: data}).Key(); ok {
		*k = key
		return nil
	}
	if data[0] == '"' {
		return json.Unmarshal(data, (*string)(k))
	}
	// Not Decode, whose three passes would be repeated for every key.
	var binary hexKey
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&binary) != nil || binary.Hex == nil {
		return fmt.Errorf(`key %.80s is neither a string nor {"hex": "..."}`, data)
	}
	raw, err := hex.DecodeString(*binary.Hex)
	if err != nil {
		return fmt.Errorf("key %.80s: %w", data, err)
	}
	*k = Key(raw)
	return nil
}
