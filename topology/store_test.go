package topology_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
	"github.com/sharding/sharding/topology/topologytest"
)

var errDown = errors.New("down")

func TestMemory(t *testing.T) {
	topologytest.Run(t, func(*testing.T, ...sharding.Option) topology.Store { return topology.NewMemory() })
}

// lostReplies applies every swap, and then fails with err.
type lostReplies struct {
	topology.Store
	err error
}

func (s lostReplies) CompareAndSwap(ctx context.Context, next topology.Document) error {
	return errors.Join(s.Store.CompareAndSwap(ctx, next), s.err)
}

func TestUpdateCreatesTheDocument(t *testing.T) {
	doc, err := topology.Update(t.Context(), topology.NewMemory(), func(doc topology.Document) (topology.Document, error) {
		assert.Equal(t, topology.Document{Salts: sharding.NewSalts()}, doc)
		return topologytest.Document(t, 99), nil
	})
	require.NoError(t, err)
	assert.EqualValues(t, 1, doc.Version)
}

func TestUpdateRetriesOnlyConflicts(t *testing.T) {
	store := topology.NewMemory()
	topologytest.Swap(t, store, 1)
	var seen []uint64
	_, err := topology.Update(t.Context(), store, func(doc topology.Document) (topology.Document, error) {
		if seen = append(seen, doc.Version); doc.Version == 1 {
			topologytest.Swap(t, store, 2)
		}
		return doc, nil
	})
	require.NoError(t, err)

	_, err = topology.Update(t.Context(), lostReplies{store, errDown}, func(doc topology.Document) (topology.Document, error) {
		seen = append(seen, doc.Version)
		return doc, nil
	})
	require.ErrorIs(t, err, errDown)

	_, err = topology.Update(t.Context(), store, func(doc topology.Document) (topology.Document, error) {
		seen = append(seen, doc.Version)
		return doc, topology.ErrConflict
	})
	require.ErrorIs(t, err, topology.ErrConflict, "an edit's own error is final")
	assert.Equal(t, []uint64{1, 2, 3, 4}, seen)
}

func TestUpdateEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := topology.Update(ctx, lostReplies{topology.NewMemory(), topology.ErrConflict},
		func(doc topology.Document) (topology.Document, error) {
			if doc.Version == 3 {
				cancel()
			}
			return topologytest.Document(t, 0), nil
		})
	assert.ErrorIs(t, err, context.Canceled)
}
