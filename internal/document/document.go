// Package document reads the JSON that the library saves and people edit. It
// refuses whatever encoding/json would silently drop.
package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// Decode fills v from data. Unknown or repeated fields are errors.
func Decode(data []byte, v any) error {
	// A first pass checks the syntax of all the text, and bounds its depth.
	data, err := decodeLoosely(data, new(json.RawMessage))
	if err != nil {
		return err
	}
	fields := fieldScan{tokens: json.NewDecoder(bytes.NewReader(data)), offsets: map[string]int64{}}
	fields.tokens.UseNumber()
	if err := fields.checkRepeats(); err != nil {
		return fmt.Errorf("line %d: %w", line(data, fields.tokens.InputOffset()), err)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(v)
	if offset, ok := fields.findUnknown(err); ok {
		return fmt.Errorf("line %d: %w", line(data, offset), err)
	}
	return explain(data, err)
}

// CheckFormat refuses any format version but the known one. Call it before
// Decode, so that a later format is not reported as an unknown field.
func CheckFormat(data []byte, known int) error {
	var header struct {
		Format *int `json:"format"`
	}
	switch _, err := decodeLoosely(data, &header); {
	case err != nil:
		return err
	case header.Format == nil:
		return errors.New(`no "format" version`)
	case *header.Format != known:
		return fmt.Errorf("unknown format version %d: this release reads version %d", *header.Format, known)
	}
	return nil
}

// decodeLoosely ignores unknown fields. It returns data without a byte-order mark.
func decodeLoosely(data []byte, v any) ([]byte, error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if !utf8.Valid(data) {
		return nil, errors.New("the text is not UTF-8")
	}
	return data, explain(data, json.Unmarshal(data, v))
}

// A fieldScan walks over the names of the fields in a text.
type fieldScan struct {
	tokens  *json.Decoder
	offsets map[string]int64 // where each name stands, or ambiguous
}

// ambiguous marks a name that several objects use, perhaps some of them rightly.
const ambiguous = -1

// checkRepeats consumes one value. Like encoding/json, it ignores letter case.
func (s *fieldScan) checkRepeats() error {
	token, err := s.tokens.Token()
	if _, nests := token.(json.Delim); err != nil || !nests {
		return err
	}
	seen := map[string]bool{}
	for s.tokens.More() {
		if token == json.Delim('{') {
			name, err := s.readName()
			if err != nil {
				return err
			}
			folded := strings.ToUpper(name)
			if seen[folded] {
				return fmt.Errorf("field %q is repeated", name)
			}
			seen[folded] = true
		}
		if err := s.checkRepeats(); err != nil {
			return err
		}
	}
	_, err = s.tokens.Token()
	return err
}

func (s *fieldScan) readName() (string, error) {
	token, err := s.tokens.Token()
	name, _ := token.(string)
	if _, seen := s.offsets[name]; seen {
		s.offsets[name] = ambiguous
	} else {
		s.offsets[name] = s.tokens.InputOffset()
	}
	return name, err
}

// findUnknown locates the field that err calls unknown, which encoding/json only names.
func (s *fieldScan) findUnknown(err error) (offset int64, ok bool) {
	if err == nil {
		return 0, false
	}
	var name string
	if _, err := fmt.Sscanf(err.Error(), "json: unknown field %q", &name); err != nil {
		return 0, false
	}
	offset, ok = s.offsets[name]
	return offset, ok && offset != ambiguous
}

// explain restates an error of encoding/json in terms of the text.
func explain(data []byte, err error) error {
	var syntax *json.SyntaxError
	var mistyped *json.UnmarshalTypeError
	switch {
	case errors.As(err, &syntax) && strings.HasPrefix(syntax.Error(), "unexpected end"):
		return fmt.Errorf("line %d: the text is truncated: %w", line(data, syntax.Offset), err)
	case errors.As(err, &syntax):
		return fmt.Errorf("line %d: not strict JSON: %w", line(data, syntax.Offset), err)
	case errors.As(err, &mistyped) && mistyped.Field == "":
		return fmt.Errorf("found a JSON %s in place of an object", mistyped.Value)
	case errors.As(err, &mistyped):
		// The rest of the path can name embedded Go types, which are not in the text.
		field := mistyped.Field[strings.LastIndexByte(mistyped.Field, '.')+1:]
		return fmt.Errorf("line %d: field %q cannot hold a JSON %s", line(data, mistyped.Offset), field, mistyped.Value)
	}
	return err
}

func line(data []byte, offset int64) int {
	return 1 + bytes.Count(data[:min(offset, int64(len(data)))], []byte("\n"))
}
