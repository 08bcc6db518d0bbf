//go:build go1.25

package sqlclaim_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/internal/sqlclaim"
)

// A world has a node for each key. Every step takes a random time, and may be the caller's last.
type world struct {
	mu      sync.Mutex
	random  *rand.Rand
	crashes bool
	claims  map[string]sqlclaim.Claim
	rows    map[[2]string]sqlclaim.Holding // by key and value
	twice   bool                           // two keys have had one value

	staleVersions, blindToOpen bool // weakenings
}

var errCrash = errors.New("crash")

func (w *world) step(do func()) error {
	w.mu.Lock()
	pause, crash := time.Duration(w.random.Int64N(int64(5*time.Millisecond))), w.crashes && w.random.IntN(20) == 0
	w.mu.Unlock()
	time.Sleep(pause)
	w.mu.Lock()
	defer w.mu.Unlock()
	if do(); crash {
		return errCrash
	}
	return nil
}

func (w *world) Take(_ context.Context, claims []sqlclaim.Claim) (others []sqlclaim.Claim, err error) {
	err = w.step(func() {
		for _, c := range claims {
			stored, found := w.claims[c.Digest]
			if found && stored.Key != c.Key && stored.Version != c.Version {
				others = append(others, stored)
				continue
			}
			if c.Version = stored.Version + 1; w.staleVersions && stored.Key == c.Key {
				c.Version = stored.Version
			}
			w.claims[c.Digest] = c
		}
	})
	return others, err
}

func (w *world) Holds(_ context.Context, c sqlclaim.Claim) (holding sqlclaim.Holding, err error) {
	err = w.step(func() { holding = w.rows[[2]string{c.Key, c.Digest}] })
	if holding == sqlclaim.Pending && w.blindToOpen {
		holding = sqlclaim.Free
	}
	return holding, err
}

func (w *world) set(key string, values []string, holding sqlclaim.Holding) {
	for _, value := range values {
		for row, other := range w.rows {
			w.twice = w.twice || row[1] == value && row[0] != key && other == sqlclaim.Held && holding == sqlclaim.Held
		}
		w.rows[[2]string{key, value}] = holding
	}
}

func (w *world) signUp(key string, values ...string) (won bool) {
	var claims []sqlclaim.Claim
	for _, value := range values {
		claims = append(claims, sqlclaim.Claim{Digest: value, Key: key})
	}
	_ = w.step(func() { w.set(key, values, sqlclaim.Pending) })
	lost, err := sqlclaim.Acquire(context.Background(), w, claims, false)
	won = err == nil && lost < 0
	_ = w.step(func() { w.set(key, values, map[bool]sqlclaim.Holding{true: sqlclaim.Held}[won]) })
	return won
}

func storm(t *testing.T, w *world) *world {
	w.random, w.crashes, w.claims, w.rows = seeded.Rand(t), true, map[string]sqlclaim.Claim{}, map[[2]string]sqlclaim.Holding{}
	var racers sync.WaitGroup
	for key := range 3 {
		racers.Go(func() {
			for round := range 3000 {
				values := [][]string{{"ada"}, {"ada"}, {"ada", "bob"}, {"bob"}}[(round+key)%4]
				if w.signUp(fmt.Sprint(key), values...) {
					_ = w.step(func() { w.set(fmt.Sprint(key), values, sqlclaim.Free) })
				}
			}
		})
	}
	racers.Wait()
	return w
}

func TestOneKeyHasAValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := storm(t, &world{})
		require.False(t, w.twice)
		w.crashes = false
		assert.True(t, w.signUp("late", "ada", "bob"), "a value that nobody holds can be taken")
		assert.False(t, w.signUp("later", "bob"))
		assert.True(t, storm(t, &world{staleVersions: true}).twice, "a holder must raise the version")
		assert.True(t, storm(t, &world{blindToOpen: true}).twice, "an open transaction must count")
	})
}
