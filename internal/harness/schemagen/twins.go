package schemagen

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
)

// A Twin is a plain database, or a cluster.
type Twin struct {
	// Run commits statements, and counts the rows that they changed.
	Run func(key string, statements []string) (changed int64, err error)
	// Rows returns a query's only column.
	Rows func(query string) []string
}

// Twins give the same writes to a database that is never sharded, and to a cluster
// between the steps of its moves. Each must have the same outcome, and leave the same rows.
type Twins struct {
	*Schema
	T              *testing.T
	Plain, Cluster Twin
	changed        int64
}

// Move fills both, and has the cluster take its slots from node "a" to "b" and back.
func (w *Twins) Move(to func(nodes ...string) error) {
	for range 100 {
		key := w.key()
		w.apply(key, w.Insert(key))
	}
	for _, nodes := range [][]string{{"a", "b"}, {"b"}, {"a"}} {
		require.NoError(w.T, to(nodes...), w.DDL)
		for _, name := range w.Tables() {
			require.ElementsMatch(w.T, w.Plain.Rows(w.Dump(name)), w.Cluster.Rows(w.Dump(name)), "%s of %s", name, w.DDL)
		}
	}
	assert.Greater(w.T, w.changed, int64(50), "few writes had any effect")
}

// Importing is to be called before a store's Import.
func (w *Twins) Importing(seq uint64) { w.meddle(seq < 5) } // then the move may catch up

// Advance is to be called around a store's.
func (w *Twins) Advance(to migrate.Fence, advance func() error) error {
	w.meddle(to.State == migrate.Frozen)
	defer w.meddle(to.State == migrate.Tracking)
	return advance()
}

func (w *Twins) key() int { return 1 + w.random.IntN(3) }

func (w *Twins) meddle(now bool) {
	for i := 0; now && i < 12; i++ {
		key := w.key()
		w.apply(key, w.Write(key)...)
	}
}

// apply passes over a key that is frozen. It may be called from the mover's goroutines.
func (w *Twins) apply(key int, statements ...string) {
	got, err := w.Cluster.Run(fmt.Sprint(key), statements)
	if errors.Is(err, migrate.ErrFenced) {
		return
	}
	want, plainErr := w.Plain.Run(fmt.Sprint(key), statements)
	if assert.Equal(w.T, plainErr == nil, err == nil, "%s: %v, and without moves %v", statements, err, plainErr) && err == nil {
		assert.Equal(w.T, want, got, statements)
		w.changed += got
	}
}
