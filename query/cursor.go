package query

import (
	"encoding/base64"
	"encoding/json"
	"fmt"

	"github.com/sharding/sharding/internal/document"
	"github.com/sharding/sharding/internal/panics"
)

// ErrCursor means that a cursor did not come from [Sorted.Page] with this type
// of sort key. It wraps [ErrInvalid], and tells a client's fault from the caller's.
var ErrCursor = fmt.Errorf("%w: cursor", ErrInvalid)

const (
	cursorFormat   = 1
	maxCursorBytes = 64 << 10
)

// savedCursor is frozen: clients hold cursors across releases.
type savedCursor struct {
	Format int             `json:"format"`
	Key    json.RawMessage `json:"key"`
	Node   document.Key    `json:"node"`
}

// cursor encodes p, and makes sure that it comes back the same: JSON drops
// unexported fields without a word, and the next page would start elsewhere.
func (p position[K]) cursor(compare func(a, b K) int) (cursor string, err error) {
	err = panics.Catch(func() error {
		key, err := json.Marshal(jsonKey(&p.key))
		if err != nil {
			return err
		}
		data, err := json.Marshal(savedCursor{cursorFormat, key, document.Key(p.node)})
		if err != nil {
			return err
		}
		cursor = base64.RawURLEncoding.EncodeToString(data)
		var parsed position[K]
		if err := parsed.decode(cursor); err != nil {
			return err
		}
		if compare(parsed.key, p.key) != 0 {
			return fmt.Errorf("JSON turns it into %v; export its fields, and hold binary data as []byte", parsed.key)
		}
		return nil
	})
	if err != nil {
		return "", fmt.Errorf("%w: sort key %.100s cannot be a cursor: %w", ErrInvalid, fmt.Sprint(p.key), err)
	}
	return cursor, nil
}

// parseCursor returns nil for the empty cursor.
func parseCursor[K any](cursor string) (*position[K], error) {
	if cursor == "" {
		return nil, nil
	}
	p := new(position[K])
	if err := panics.Catch(func() error { return p.decode(cursor) }); err != nil {
		return nil, fmt.Errorf("%w %.40q: %w", ErrCursor, cursor, err)
	}
	return p, nil
}

func (p *position[K]) decode(cursor string) error {
	if len(cursor) > maxCursorBytes {
		return fmt.Errorf("%d bytes is over the limit of %d", len(cursor), maxCursorBytes)
	}
	data, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil {
		return err
	}
	if err := document.CheckFormat(data, cursorFormat); err != nil {
		return err
	}
	var saved savedCursor
	if err := document.Decode(data, &saved); err != nil {
		return err
	}
	p.node = string(saved.Node)
	return document.Decode(saved.Key, jsonKey(&p.key))
}

// jsonKey returns the pointer through which key is saved. Order-preserving
// string keys are often binary, which a plain JSON string would mangle.
func jsonKey[K any](key *K) any {
	if text, ok := any(key).(*string); ok {
		return (*document.Key)(text)
	}
	return key
}
