package etcd

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/sharding/sharding/topology"
)

var (
	_ topology.Notes = (*Store)(nil)

	noteName = regexp.MustCompile(`^[a-z]{1,32}$`)
)

// Note implements [topology.Notes]. A note is the key "<the store's key>/notes/<name>",
// and its version is etcd's count of that key's changes.
func (s *Store) Note(ctx context.Context, name string) (data []byte, version uint64, err error) {
	note, err := s.note(name)
	if err != nil {
		return nil, 0, err
	}
	stored, err := note.get(ctx)
	if errors.Is(err, topology.ErrNotFound) {
		return nil, 0, nil
	}
	return stored.data, uint64(stored.changes), err
}

// SwapNote implements [topology.Notes].
func (s *Store) SwapNote(ctx context.Context, name string, version uint64, data []byte) error {
	note, err := s.note(name)
	if err != nil {
		return err
	}
	return note.put(ctx, data, clientv3.Compare(clientv3.Version(note.key), "=", int64(version)))
}

// note returns the store of a note's own key, which no watch covers.
func (s *Store) note(name string) (*Store, error) {
	if !noteName.MatchString(name) {
		return nil, s.wrap(fmt.Errorf("%w note name %.40q: it must be 1 to 32 letters from a to z", topology.ErrInvalid, name))
	}
	return &Store{client: s.client, key: s.key + "/notes/" + name, cfg: s.cfg}, nil
}
