package query_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/query"
)

// A simulation runs one actor at a time, and switches at every request. A
// request may be lost, lose its reply, or time out and be applied much later.
type simulation struct {
	random  *rand.Rand
	pending []func()      // each takes one step
	paused  chan struct{} // the running actor has sent a request, or ended
}

func (s *simulation) start(actor func()) {
	go func() {
		actor()
		s.paused <- struct{}{}
	}()
	<-s.paused
}

func (s *simulation) network(_, _ string, apply func()) error {
	reply := make(chan error)
	s.pending = append(s.pending, func() {
		err := errDown
		switch s.random.IntN(24) {
		case 0:
		case 1:
			apply()
		case 2:
			s.pending = append(s.pending, apply)
		default:
			apply()
			err = nil
		}
		reply <- err
		<-s.paused
	})
	s.paused <- struct{}{}
	return <-reply
}

// step favours recent requests, so that some old ones arrive very late.
func (s *simulation) step() {
	i := len(s.pending) - 1
	if s.random.IntN(3) == 0 {
		i = s.random.IntN(len(s.pending))
	}
	run := s.pending[i]
	s.pending = slices.Delete(s.pending, i, i+1)
	run()
}

// act ignores errors: the invariant must hold whatever failed.
func (s *simulation) act(ctx context.Context, index *query.Index[string]) {
	for range 3 {
		switch choice := s.random.IntN(8); choice {
		case 0:
			_ = index.Delete(ctx, "car")
		case 1:
			_ = index.Backfill(ctx, "car")
		case 2, 3:
			_, _ = index.Repair(ctx)
		default:
			_ = index.Put(ctx, "car", colors[choice%2])
		}
	}
}

func TestRacingWritesAndRepairsNeverHideRow(t *testing.T) {
	eachKind(t, func(t *testing.T, open opener) {
		random := seeded.Rand(t)
		for range 300 {
			db := newDatabase()
			s := &simulation{random: random, paused: make(chan struct{})}
			observer := open(db, reliable, query.Config{})
			for range 3 {
				s.start(func() { s.act(t.Context(), open(db, s.network, query.Config{Concurrency: 1})) })
			}
			for len(s.pending) > 0 {
				s.step()
				checkQueries(t, db, observer)
			}
			must(observer.Repair(t.Context()))
			checkQueries(t, db, observer)
			require.Len(t, db.entries, len(keysOf(t, observer.FindRange(t.Context(), "", ""))))
		}
	})
}

func TestRacingUpdatesLoseNothingAndLeaveNothing(t *testing.T) {
	db := newDatabase()
	index := byRange(db, reliable, query.Config{})
	_, err := query.Scatter(t.Context(), query.Config{}, []string{"1", "2", "3", "4", "5", "6", "7", "8"},
		func(ctx context.Context, _ string) (int, error) {
			return 0, index.Update(ctx, "car", func(old string, _ bool) (string, error) {
				runtime.Gosched()
				return old + "x", nil
			})
		})
	require.NoError(t, err)
	require.Equal(t, []string{"car"}, keysOf(t, index.Find(t.Context(), "xxxxxxxx")))
	require.Len(t, db.entries, 1)
}
