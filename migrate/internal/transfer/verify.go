package transfer

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/protocol"
)

// A digest stands for a set of rows, whatever their order.
type digest struct {
	rows int64
	sum  uint64
}

func (d *digest) add(batch protocol.Batch) {
	d.rows += int64(batch.Rows)
	d.sum += batch.Sum
}

// digestOf calls pace, if there is one, with each batch.
func digestOf(ctx context.Context, n *fleet.Node, scope protocol.Scope, pace func(context.Context, protocol.Batch) error) (d digest, err error) {
	err = calls.Retry(ctx, func() error {
		d = digest{}
		return n.Export(ctx, scope, func(batch protocol.Batch) error {
			if d.add(batch); pace == nil {
				return nil
			}
			return pace(ctx, batch)
		})
	})
	return d, err
}

// verifyAll checks the first copy. Nothing but this mover writes to the target,
// so it normally holds exactly what was sent, however busy the source is.
func (t *transfer) verifyAll(ctx context.Context, sent digest) error {
	if !t.fleet.Config.CompareKeys {
		if held, err := digestOf(ctx, t.target, t.scope, t.gauge.Pace); err != nil || held == sent {
			return err
		}
	}
	return comparison{t, t.gauge.Pace}.all(ctx)
}

// A comparison reads the same keys from both stores.
type comparison struct {
	*transfer
	pace func(context.Context, protocol.Batch) error
}

func (t comparison) all(ctx context.Context) error {
	// The source's keys show what is missing or wrong, the target's what is extra.
	for _, n := range []*fleet.Node{t.source, t.target} {
		err := n.Keys(ctx, t.scope, func(keys []string) error {
			slices.Sort(keys)
			for page := range slices.Chunk(slices.Compact(keys), protocol.MaxKeys) {
				if err := t.compare(ctx, page); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// verifyKeys checks keys that were copied again.
func (t *transfer) verifyKeys(ctx context.Context, keys []string, sent digest) error {
	if held, err := digestOf(ctx, t.target, t.only(keys), nil); err != nil || held == sent {
		return err
	}
	return comparison{transfer: t}.compare(ctx, keys)
}

// compare fails if any of the keys differs between the stores and is not marked.
func (t comparison) compare(ctx context.Context, keys []string) error {
	suspects, err := t.suspects(ctx, keys)
	switch {
	case err != nil || len(suspects) == 0:
		return err
	case len(suspects) < len(keys):
		return t.compare(ctx, suspects)
	case len(keys) > 1:
		if err := t.compare(ctx, keys[:len(keys)/2]); err != nil {
			return err
		}
		return t.compare(ctx, keys[len(keys)/2:])
	}
	// A row may have expired in one store a moment before the other.
	return calls.Retry(ctx, func() error {
		if suspects, err := t.suspects(ctx, keys); err != nil || len(suspects) == 0 {
			return err
		}
		return t.mismatch(ctx, keys[0])
	})
}

// suspects returns nothing if the stores agree on the keys, and otherwise the
// unmarked ones. It reads the marks last, so they cover every write that it saw.
func (t comparison) suspects(ctx context.Context, keys []string) ([]string, error) {
	scope := t.only(keys)
	want, err := digestOf(ctx, t.source, scope, t.pace)
	if err != nil {
		return nil, err
	}
	if held, err := digestOf(ctx, t.target, scope, t.pace); err != nil || held == want {
		return nil, err
	}
	marks, err := t.marks(ctx, scope, len(keys))
	if err != nil {
		return nil, err
	}
	marked := make(map[string]bool, len(marks))
	for _, mark := range marks {
		marked[mark.Key] = true
	}
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return marked[key] }), nil
}

// mismatch blames the key, unless a store has changed under the move.
func (t comparison) mismatch(ctx context.Context, key string) error {
	err := fmt.Errorf("%w: key %q", protocol.ErrMismatch, key)
	if t.stamps == [2]protocol.Stamp{} {
		return err
	}
	return cmp.Or(t.both(func(i int, n *fleet.Node) error { return t.unchanged(ctx, i, n, true) }), err)
}
