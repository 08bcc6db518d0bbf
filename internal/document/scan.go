package document

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"slices"
	"unicode/utf8"
)

// A Scanner walks over JSON several times as fast as encoding/json. It explains
// nothing: each method reports whether the text was what it expected.
type Scanner struct {
	data []byte
	at   int
}

// Carve lets read consume the array in a top-level field, and returns the text
// with that array emptied, for [Decode] to check and read the rest. If anything
// is amiss there or here, decode the whole text to learn what.
func Carve(data []byte, field string, read func(*Scanner) bool) (rest []byte, ok bool) {
	s := &Scanner{data: bytes.TrimPrefix(data, byteOrderMark)}
	s.Object(func(name []byte) bool {
		if string(name) != field {
			return s.skip()
		}
		if start := s.at; read(s) {
			rest, ok = slices.Concat(s.data[:start], []byte("[]"), s.data[s.at:]), true
		}
		return false
	})
	return rest, ok
}

// peek returns the next byte that is not white space, or 0 at the end.
func (s *Scanner) peek() byte {
	for ; s.at < len(s.data); s.at++ {
		if c := s.data[s.at]; c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (s *Scanner) accept(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

// Array calls element to consume each element.
func (s *Scanner) Array(element func() bool) bool { return s.list('[', ']', element) }

// Object calls value to consume each field's value.
func (s *Scanner) Object(value func(name []byte) bool) bool {
	return s.list('{', '}', func() bool {
		name, ok := s.Text()
		return ok && s.accept(':') && value(name)
	})
}

func (s *Scanner) list(open, end byte, item func() bool) bool {
	if !s.accept(open) {
		return false
	}
	if s.accept(end) {
		return true
	}
	for item() {
		if !s.accept(',') {
			return s.accept(end)
		}
	}
	return false
}

// Text reads a string. The caller must not change the result.
func (s *Scanner) Text() ([]byte, bool) {
	if !s.accept('"') {
		return nil, false
	}
	start, plain := s.at, true
	for i := start; i < len(s.data); i++ {
		switch c := s.data[i]; {
		case c == '"':
			s.at = i + 1
			if plain {
				return s.data[start:i], utf8.Valid(s.data[start:i])
			}
			return unquote(s.data[start-1 : s.at])
		case c == '\\':
			plain = false
			i++
		case c < ' ':
			return nil, false
		}
	}
	return nil, false
}

func unquote(quoted []byte) ([]byte, bool) {
	var text string
	err := json.Unmarshal(quoted, &text)
	return []byte(text), err == nil && utf8.Valid(quoted)
}

// Key reads a [Key] in either form.
func (s *Scanner) Key() (Key, bool) {
	if s.peek() == '"' {
		text, ok := s.Text()
		return Key(text), ok
	}
	var buffer [64]byte
	raw, fields := buffer[:0], 0
	ok := s.Object(func(name []byte) bool {
		digits, ok := s.Text()
		var err error
		raw, err = hex.AppendDecode(raw, digits)
		fields++
		return ok && err == nil && string(name) == "hex"
	})
	return Key(raw), ok && fields == 1
}

// skip passes over a field's value, without checking it.
func (s *Scanner) skip() bool {
	for depth := 0; ; {
		switch c := s.peek(); {
		case c == 0:
			return false
		case c == '"':
			if _, ok := s.Text(); !ok {
				return false
			}
			continue
		case depth == 0 && (c == ',' || c == '}' || c == ']'):
			return true
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
		s.at++
	}
}
