package transfer

import (
	"context"
	"errors"
	"fmt"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/protocol"
)

// checkRestarts accepts a store's new Boot, unless the source has forgotten
// something that the target holds. The target answers for each batch itself.
func (t *transfer) checkRestarts(ctx context.Context) error {
	var restarted [2]bool
	err := t.both(func(i int, n *fleet.Node) error {
		if t.stamps[i].Boot == "" {
			return nil
		}
		now, err := n.Stamp(ctx, false)
		if err == nil {
			restarted[i], t.stamps[i].Boot = now.Boot != t.stamps[i].Boot, now.Boot
		}
		return err
	})
	if err != nil || !restarted[0] {
		return err
	}
	if err = (comparison{t, t.gauge.Pace}).all(ctx); errors.Is(err, protocol.ErrMismatch) {
		return cluster.Blame(t.source.ID, fmt.Errorf("%w: it has restarted, perhaps from a backup: %w", protocol.ErrUnprepared, err))
	}
	return err
}

// unchanged fails if a store may have gone back in time since the move began, even
// within the epoch, or if it is to compare the schema and that is another.
func (t *transfer) unchanged(ctx context.Context, i int, n *fleet.Node, schema bool) error {
	switch now, err := n.Stamp(ctx, schema); {
	case err != nil:
		return err
	case now.Life != t.stamps[i].Life || now.Boot != t.stamps[i].Boot:
		return cluster.Blame(n.ID, fmt.Errorf("%w: it has restarted, failed over or been restored during the move", protocol.ErrUnprepared))
	case schema && now.Schema != t.stamps[i].Schema:
		return cluster.Blame(n.ID, protocol.ErrSchemaChanged)
	}
	return nil
}
