package transfer

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/protocol"
)

// catchUp copies changes until a round is short enough to make while frozen,
// and is not getting much shorter.
func (t *transfer) catchUp(ctx context.Context, timeout time.Duration) error {
	t.gauge.Step(protocol.StepCatchingUp)
	cfg, deadline := t.fleet.Config, time.Now().Add(timeout)
	for previous := time.Duration(math.MaxInt64); ; {
		start := time.Now()
		lag, err := t.round(ctx)
		if err != nil {
			return err
		}
		took := time.Since(start)
		t.gauge.SetLag(took)
		ready := lag <= cfg.MaxLag && took < cfg.FreezeTimeout
		shrinking := lag > 0 && took > cfg.FreezeTimeout/100 && took < previous/4*3
		switch late := time.Now().After(deadline); {
		case ready && (late || !shrinking):
			return nil
		case late:
			return protocol.RemedyMaxLag.Errorf("%w: after %v, a round of %d changes took %v, and the limits are %d and %v",
				protocol.ErrLagging, timeout, lag, took, cfg.MaxLag, cfg.FreezeTimeout)
		}
		previous = took
		t.gauge.Report()
	}
}

// round copies what is marked, and returns how many changes it found.
func (t *transfer) round(ctx context.Context) (int, error) {
	if t.patcher != nil {
		return t.patch(ctx)
	}
	const most = 1 << 30 // keeps the limit from overflowing
	marks, err := t.marks(ctx, t.scope, min(t.fleet.Config.MaxLag, most)+protocol.MaxKeys)
	if err != nil {
		return 0, err
	}
	for page := range slices.Chunk(marks, protocol.MaxKeys) {
		if err := t.recopy(ctx, page); err != nil {
			return 0, fmt.Errorf("copying %d changed keys again, such as %.80q: %w", len(page), page[0].Key, err)
		}
	}
	return len(marks), nil
}

func (t *transfer) patch(ctx context.Context) (changes int, err error) {
	var receipts [][]byte
	patches := func(ctx context.Context) iter.Seq2[protocol.Patch, error] {
		return t.patcher.Patches(ctx, t.scope, t.move.Epoch)
	}
	var refusal error // send has tried again already, and the slots may be frozen
	err = calls.Retry(ctx, func() error {
		changes, receipts = 0, nil
		err := fleet.Stream(ctx, t.source, "reading its changes", patches, func(patch protocol.Patch) error {
			if changes += max(patch.Batch.Rows, 1); len(patch.Receipt) > 0 {
				receipts = append(receipts, patch.Receipt)
			}
			refusal = t.send(ctx, patch.Batch)
			return refusal
		})
		if refusal != nil {
			return nil
		}
		return err
	})
	err = cmp.Or(err, refusal)
	for i := 0; err == nil && i < len(receipts); i++ {
		err = t.source.Call(ctx, "clearing its marks", func(ctx context.Context) error {
			return t.patcher.Acknowledge(ctx, t.scope, t.move.Epoch, receipts[i])
		})
	}
	return changes, err
}

func (t *transfer) marks(ctx context.Context, scope protocol.Scope, limit int) (marks []protocol.Mark, err error) {
	err = t.source.LongCall(ctx, "reading its marks", func(ctx context.Context) (err error) {
		marks, err = t.source.Store.Marks(ctx, scope, t.move.Epoch, limit)
		return err
	})
	return marks, err
}

// recopy replaces the marked keys on the target, and verifies them. The marks
// were read before the rows, so one that is unchanged has been copied.
func (t *transfer) recopy(ctx context.Context, marks []protocol.Mark) error {
	keys := make([]string, len(marks))
	for i, mark := range marks {
		keys[i] = mark.Key
	}
	var sent digest
	err := calls.Retry(ctx, func() (err error) {
		sent, err = t.replace(ctx, keys)
		return err
	})
	if err != nil {
		return err
	}
	err = t.source.LongCall(ctx, "clearing its marks", func(ctx context.Context) error {
		return t.source.Store.Unmark(ctx, t.scope, t.move.Epoch, marks)
	})
	if err != nil {
		return err
	}
	return t.verifyKeys(ctx, keys, sent)
}

// replace sends the keys' rows, the first batch deleting what the target has.
func (t *transfer) replace(ctx context.Context, keys []string) (sent digest, err error) {
	stale := keys
	err = t.source.Export(ctx, t.only(keys), func(batch protocol.Batch) error {
		batch.Delete, stale = stale, nil
		sent.add(batch)
		return t.send(ctx, batch)
	})
	if err == nil && stale != nil {
		err = t.send(ctx, protocol.Batch{Delete: stale})
	}
	return sent, err
}

func (t *transfer) only(keys []string) protocol.Scope {
	scope := t.scope
	scope.Keys = keys
	return scope
}
