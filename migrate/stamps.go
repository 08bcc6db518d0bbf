package migrate

import (
	"context"
	"errors"
	"fmt"
)

// outliveRestarts accepts a store's new Boot, unless the source has forgotten
// something that the target holds. The target answers for each batch itself.
func (t *transfer) outliveRestarts(ctx context.Context) error {
	var restarted [2]bool
	err := t.both(func(i int, n *node) error {
		if t.stamps[i].Boot == "" {
			return nil
		}
		now, err := n.stamp(ctx, false)
		if err == nil {
			restarted[i], t.stamps[i].Boot = now.Boot != t.stamps[i].Boot, now.Boot
		}
		return err
	})
	if err != nil || !restarted[0] {
		return err
	}
	if err = (comparison{t, t.gauge.pace}).all(ctx); errors.Is(err, ErrMismatch) {
		return blame(t.source.id, fmt.Errorf("%w: it has restarted, perhaps from a backup: %w", ErrUnprepared, err))
	}
	return err
}

// unchanged fails if a store may have gone back in time since the move began, even
// within the epoch, or if it is to compare the schema and that is another.
func (t *transfer) unchanged(ctx context.Context, i int, n *node, schema bool) error {
	switch now, err := n.stamp(ctx, schema); {
	case err != nil:
		return err
	case now.Life != t.stamps[i].Life || now.Boot != t.stamps[i].Boot:
		return blame(n.id, fmt.Errorf("%w: it has restarted, failed over or been restored during the move", ErrUnprepared))
	case schema && now.Schema != t.stamps[i].Schema:
		return blame(n.id, ErrSchemaChanged)
	}
	return nil
}
