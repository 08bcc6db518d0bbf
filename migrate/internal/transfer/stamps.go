package transfer

import (
	"context"
	"errors"
	"fmt"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/protocol"
)

// checkRestarts lets the move go on after a store has restarted. A source that did may
// have lost writes, so the two are then compared key by key. A target that lost a batch
// refuses the next by itself.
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

// unchanged fails if n, whose first stamp is stamps[i], has restarted or been restored
// since the move began. If schema is set, it also fails if that has changed.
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
