package livetest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/migrate"
)

// Hot keys make clients race. A lost write to one is soon overwritten, so most
// requests go to cold keys, and to new keys that are written once.
const (
	workers  = 12
	hotKeys  = 100
	coldKeys = 3000
)

// traffic sends requests and records them.
type traffic[Tx any, S store[Tx]] struct {
	*cluster[Tx, S]
	clients []*migrate.Client[Tx]
	began   time.Time
	retries atomic.Int64

	mu      sync.Mutex
	history []porcupine.Operation
}

func newTraffic[Tx any, S store[Tx]](c *cluster[Tx, S]) *traffic[Tx, S] {
	const stale = time.Hour // learns of a move only by being refused
	clients := []*migrate.Client[Tx]{c.client(10 * time.Millisecond), c.client(0), c.client(stale), c.client(stale)}
	tr := &traffic[Tx, S]{cluster: c, began: time.Now()}
	for _, client := range clients { // a store may refuse before it calls the function
		tr.clients = append(tr.clients, client.WithEvents(func(_ context.Context, call migrate.CallEvent) { tr.retries.Add(int64(call.Retries)) }))
	}
	return tr
}

// send must succeed: no store ever fails, so a request at worst waits.
func (tr *traffic[Tx, S]) send(worker int, r request) error {
	ctx, cancel := context.WithTimeout(tr.tb.Context(), time.Minute)
	defer cancel()
	var value string
	call := time.Since(tr.began)
	err := tr.clients[worker%len(tr.clients)].Do(ctx, r.key, func(tx Tx) (err error) {
		switch {
		case !r.write:
			value, _, err = tr.get(ctx, tx, r.key)
			return err
		case r.value == "":
			return tr.remove(ctx, tx, r.key)
		default:
			return tr.put(ctx, tx, r.key, r.value)
		}
	})
	end := time.Since(tr.began)
	if err != nil {
		return fmt.Errorf("%+v: %w", r, err)
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.history = append(tr.history, porcupine.Operation{ClientId: worker, Input: r, Output: value, Call: int64(call), Return: int64(end)})
	return nil
}

// sendAll shares requests among the workers, and returns their records.
func (tr *traffic[Tx, S]) sendAll(requests []request) []porcupine.Operation {
	before := len(tr.history)
	var group errgroup.Group
	for worker := range workers {
		group.Go(func() (err error) {
			for i := worker; i < len(requests) && err == nil; i += workers {
				err = tr.send(worker, requests[i])
			}
			return err
		})
	}
	require.NoError(tr.tb, group.Wait())
	return slices.Clone(tr.history[before:])
}

// start writes the cold keys, and then keeps the workers busy until stop.
func (tr *traffic[Tx, S]) start() (stop func()) {
	requests := make([]request, coldKeys)
	for i := range requests {
		requests[i] = request{key: fmt.Sprint("cold", i), write: true, value: "first"}
	}
	tr.sendAll(requests)

	seed := seeded.Seed(tr.tb)
	ctx, cancel := context.WithCancel(tr.tb.Context())
	var group errgroup.Group
	for worker := range workers {
		group.Go(func() (err error) {
			random := rand.New(rand.NewPCG(seed, uint64(worker)))
			for n := 0; ctx.Err() == nil && err == nil; n++ {
				err = tr.send(worker, randomRequest(random, fmt.Sprint(worker, "-", n)))
				time.Sleep(time.Millisecond) // leaves the mover some of a small machine
			}
			return err
		})
	}
	return func() {
		cancel()
		require.NoError(tr.tb, group.Wait())
	}
}

func randomRequest(random *rand.Rand, unique string) request {
	var key string
	switch n := random.IntN(10); {
	case n == 0:
		return request{key: "new" + unique, write: true, value: unique}
	case n < 4:
		key = fmt.Sprint("hot", random.IntN(hotKeys))
	default:
		key = fmt.Sprint("cold", random.IntN(coldKeys))
	}
	switch n := random.IntN(10); {
	case n < 4:
		return request{key: key, write: true, value: unique}
	case n < 6:
		return request{key: key, write: true}
	default:
		return request{key: key}
	}
}
