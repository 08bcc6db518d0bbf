package lanes

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/sharding/sharding/internal/panics"
)

const maxDoublings = 6

// work runs the batches of one lane until it is drained or the pool stops.
func (p *Pool[T]) work(l *lane[T]) {
	defer l.timer.Stop()
	positions := map[string]int{}
	for {
		b, ok := l.next(p.ctx)
		if !ok || p.run(b, positions) != nil {
			return
		}
		l.finish(b)
	}
}

// run handles one batch, and stops the pool if that fails.
func (p *Pool[T]) run(b batch[T], positions map[string]int) (err error) {
	err = panics.ErrGoexit
	defer func() {
		if err != nil {
			p.stop(fmt.Errorf("lanes: batch that begins with item %d: %w", b.first, err))
		}
	}()
	return panics.Catch(func() error { return p.retry(p.fold(b.items, positions)) })
}

// fold merges the items of each key, in place. positions is scratch space.
func (p *Pool[T]) fold(items []T, positions map[string]int) []T {
	if p.merge == nil {
		return items
	}
	defer clear(positions)
	folded := items[:0]
	for _, item := range items {
		key := p.key(item)
		if i, seen := positions[key]; seen {
			folded[i] = p.merge(folded[i], item)
		} else {
			positions[key] = len(folded)
			folded = append(folded, item)
		}
	}
	return folded
}

// retry calls the handler until it succeeds or its failure is final.
func (p *Pool[T]) retry(items []T) error {
	pause := p.cfg.Backoff
	for retries := 0; ; retries++ {
		err := p.handle(p.ctx, items)
		if err == nil || retries == p.cfg.Retries || !p.cfg.Retryable(err) {
			return err
		}
		// Jitter keeps lanes that failed together from coming back together.
		select {
		case <-time.After(pause - rand.N(pause/2+1)):
		case <-p.ctx.Done():
		}
		if p.ctx.Err() != nil {
			return context.Cause(p.ctx)
		}
		if retries < maxDoublings {
			pause = max(pause, 2*pause) // unless that overflows
		}
	}
}
