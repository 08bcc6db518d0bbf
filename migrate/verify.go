package migrate

import (
	"context"
	"fmt"
	"slices"
)

// A digest stands for a set of rows, whatever their order.
type digest struct {
	rows int64
	sum  uint64
}

func (d *digest) add(batch Batch) {
	d.rows += int64(batch.Rows)
	d.sum += batch.Sum
}

func digestOf(ctx context.Context, store Store, scope Scope) (d digest, err error) {
	err = retry(ctx, func() error {
		d = digest{}
		for batch, err := range store.Export(ctx, scope) {
			if err != nil {
				return fmt.Errorf("verifying: %w", err)
			}
			d.add(batch)
		}
		return nil
	})
	return d, err
}

// verifyAll checks the first copy. Nothing but this mover writes to the target,
// so it normally holds exactly what was sent, however busy the source is.
func (t *transfer) verifyAll(ctx context.Context, sent digest) error {
	if !t.cfg.CompareKeys {
		if held, err := digestOf(ctx, t.target, t.scope); err != nil || held == sent {
			return err
		}
	}
	// The source's keys show what is missing or wrong, the target's what is extra.
	for _, store := range []Store{t.source, t.target} {
		for keys, err := range store.Keys(ctx, t.scope) {
			if err != nil {
				return fmt.Errorf("verifying: %w", err)
			}
			slices.Sort(keys)
			for page := range slices.Chunk(slices.Compact(keys), pageSize) {
				if err := t.compare(ctx, page); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// verifyKeys checks keys that were copied again.
func (t *transfer) verifyKeys(ctx context.Context, keys []string, sent digest) error {
	if held, err := digestOf(ctx, t.target, t.only(keys)); err != nil || held == sent {
		return err
	}
	return t.compare(ctx, keys)
}

// compare fails if any of the keys differs between the stores and is not marked.
func (t *transfer) compare(ctx context.Context, keys []string) error {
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
	return retry(ctx, func() error {
		if suspects, err := t.suspects(ctx, keys); err != nil || len(suspects) == 0 {
			return err
		}
		return fmt.Errorf("%w: key %q", ErrMismatch, keys[0])
	})
}

// suspects returns nothing if the stores agree on the keys, and otherwise the
// unmarked ones. It reads the marks last, so they cover every write that it saw.
func (t *transfer) suspects(ctx context.Context, keys []string) ([]string, error) {
	scope := t.only(keys)
	want, err := digestOf(ctx, t.source, scope)
	if err != nil {
		return nil, err
	}
	if held, err := digestOf(ctx, t.target, scope); err != nil || held == want {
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
