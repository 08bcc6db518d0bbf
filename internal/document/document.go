// Package document reads the JSON that the library saves and people edit. It
// refuses whatever encoding/json would silently drop.
package document

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

var byteOrderMark = []byte("\ufeff")

// Decode fills v from data. Unknown or repeated fields are errors.
func Decode(data []byte, v any) error {
	// A first pass checks the syntax of all the text, and bounds its depth.
	data = bytes.TrimPrefix(data, byteOrderMark)
	if !utf8.Valid(data) || !json.Valid(data) {
		return decodeLoosely(data, new(json.RawMessage))
	}
	if err := checkRepeats(data); err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(v)
	if offset, ok := findUnknown(data, err); ok {
		return fmt.Errorf("line %d: %w", line(data, offset), err)
	}
	return explain(data, err)
}

// CheckFormat refuses any format version outside 1 to latest. Call it before
// Decode, so that a later format is not reported as an unknown field.
func CheckFormat(data []byte, latest int) error {
	var header struct {
		Format *int `json:"format"`
	}
	switch err := decodeLoosely(data, &header); {
	case err != nil:
		return err
	case header.Format == nil:
		return errors.New(`no "format" version`)
	case *header.Format < 1 || *header.Format > latest:
		return fmt.Errorf("unknown format version %d: this release reads version %d and no later one", *header.Format, latest)
	}
	return nil
}

// decodeLoosely ignores unknown fields.
func decodeLoosely(data []byte, v any) error {
	data = bytes.TrimPrefix(data, byteOrderMark)
	if !utf8.Valid(data) {
		return errors.New("the text is not UTF-8")
	}
	return explain(data, json.Unmarshal(data, v))
}

// walk consumes one value of valid JSON. It gives visit the name of each field,
// and a number that tells its object from the others, until that returns false.
func (s *Scanner) walk(visit func(object int, name []byte) bool) bool {
	switch s.peek() {
	case '{':
		object := s.at
		return s.Object(func(name []byte) bool { return visit(object, name) && s.walk(visit) })
	case '[':
		return s.Array(func() bool { return s.walk(visit) })
	}
	return s.skip()
}

// checkRepeats ignores letter case, like encoding/json.
func checkRepeats(data []byte) (err error) {
	s := &Scanner{data: data}
	// For each name, the objects that have used it, in order of their starts.
	// Those that started after the present one have ended, and can be dropped.
	users, folded := map[string]*[]int{}, map[string]*[]int{}
	s.walk(func(object int, name []byte) bool {
		objects := users[string(name)]
		if objects == nil {
			upper := strings.ToUpper(string(name))
			objects = cmp.Or(folded[upper], new([]int))
			users[string(name)], folded[upper] = objects, objects
		}
		i, repeated := slices.BinarySearch(*objects, object)
		if *objects = append((*objects)[:i], object); repeated {
			err = fmt.Errorf("line %d: field %q is repeated", line(data, int64(s.at)), name)
		}
		return !repeated
	})
	return err
}

// findUnknown locates the field that err calls unknown, which encoding/json only
// names. If several objects use the name, some may do so rightly.
func findUnknown(data []byte, err error) (offset int64, ok bool) {
	if err == nil {
		return 0, false
	}
	var unknown string
	if _, err := fmt.Sscanf(err.Error(), "json: unknown field %q", &unknown); err != nil {
		return 0, false
	}
	s, uses := &Scanner{data: data}, 0
	s.walk(func(_ int, name []byte) bool {
		if string(name) == unknown {
			offset, uses = int64(s.at), uses+1
		}
		return true
	})
	return offset, uses == 1
}

// explain restates an error of encoding/json in terms of the text.
func explain(data []byte, err error) error {
	var syntax *json.SyntaxError
	var mistyped *json.UnmarshalTypeError
	switch {
	case errors.As(err, &syntax) && strings.HasPrefix(syntax.Error(), "unexpected end"):
		return fmt.Errorf("line %d: the text is truncated: %w", line(data, syntax.Offset), err)
	case errors.As(err, &syntax) && bytes.IndexByte(data[:min(len(data), 2)], 0) >= 0:
		return errors.New("the text is not UTF-8, but perhaps UTF-16")
	case errors.As(err, &syntax) && syntax.Offset > 0 && data[syntax.Offset-1] >= utf8.RuneSelf:
		// encoding/json names the first byte of a curly quote as if it were Latin-1.
		r, _ := utf8.DecodeRune(data[syntax.Offset-1:])
		return fmt.Errorf("line %d: not strict JSON: invalid character %q (%U)", line(data, syntax.Offset), r, r)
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
