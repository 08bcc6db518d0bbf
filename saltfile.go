package sharding

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/sharding/sharding/internal/document"
)

const saltsFormat = 1

type saltsDocument struct {
	Format  int          `json:"format"`
	Version *uint64      `json:"version"`
	Keys    []saltsEntry `json:"keys"`
}

type saltsEntry struct {
	Key      *document.Key `json:"key"`
	Write    []uint32      `json:"write,omitempty"`
	Prepared []uint32      `json:"prepared,omitempty"`
	Earlier  [][]uint32    `json:"earlier,omitempty"`
}

// MarshalJSON writes the table. Equal tables give equal bytes. The receiver is a
// value, since encoding/json would otherwise save a Salts passed by value as {}.
func (s Salts) MarshalJSON() ([]byte, error) {
	doc := saltsDocument{Format: saltsFormat, Version: &s.version, Keys: []saltsEntry{}}
	for key := range s.Keys() {
		k, saved := s.keys[key], document.Key(key)
		doc.Keys = append(doc.Keys, saltsEntry{&saved, k.Write, k.Prepared, k.Earlier})
	}
	return json.Marshal(doc)
}

// UnmarshalJSON reads what [Salts.MarshalJSON] wrote. It overwrites s, which must
// not be in use yet. Its errors wrap [ErrFormat]. Call it directly for a file that
// people edit: unlike json.Unmarshal, it takes a byte-order mark and names lines.
func (s *Salts) UnmarshalJSON(data []byte) error {
	loaded, err := decodeSalts(data)
	if err != nil {
		return fmt.Errorf("%w: salts: %w", ErrFormat, err)
	}
	*s = *loaded
	return nil
}

func decodeSalts(data []byte) (*Salts, error) {
	if err := document.CheckFormat(data, saltsFormat); err != nil {
		return nil, err
	}
	var doc saltsDocument
	if err := document.Decode(data, &doc); err != nil {
		return nil, err
	}
	if doc.Version == nil || doc.Keys == nil {
		return nil, errors.New(`"version" and "keys" are required`)
	}
	draft := NewSalts().draft()
	for i, entry := range doc.Keys {
		if entry.Key == nil {
			return nil, fmt.Errorf(`entry %d has no "key"`, i+1)
		}
		key := string(*entry.Key)
		if draft.keys[key] != nil {
			return nil, fmt.Errorf("key %q is listed twice", key)
		}
		h := saltHistory{entry.Write, entry.Prepared, entry.Earlier}
		if err := h.sortLoaded(key); err != nil {
			return nil, err
		}
		if err := draft.set(key, h); err != nil {
			return nil, err
		}
	}
	draft.version = *doc.Version
	return draft.finished(), nil
}

// sortLoaded puts each set in order, and refuses what no edit would have made.
func (h saltHistory) sortLoaded(key string) error {
	if err := checkSaltable(key); err != nil {
		return err
	}
	sets := h.sets()
	if len(sets) == 0 {
		return fmt.Errorf("key %q has no salts", key)
	}
	for _, set := range sets {
		if len(set) < 2 || len(set) > maxSaltWays {
			return fmt.Errorf("key %q has a set of %d salts, want 2 to %d", key, len(set), maxSaltWays)
		}
		slices.Sort(set)
		if set[0] == 0 {
			return fmt.Errorf("key %q has salt 0, but salts start at 1", key)
		}
		for i, salt := range set[1:] {
			if salt == set[i] {
				return fmt.Errorf("key %q has salt %d twice in one set", key, salt)
			}
		}
	}
	return nil
}
