package sqladmin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// EachName is how the nodes remember a run of [Each] that has begun and not ended.
const EachName = "each"

// A Store is an adapter's.
type Store interface {
	migrate.Store
	Close()
}

// WithMover calls fn with a mover, and then closes the stores that this has opened.
func WithMover[S Store](topo topology.Store, open func(sharding.Node) (S, error), fn func(*migrate.Mover) error) error {
	closing, closeAll := context.WithCancel(context.Background())
	defer closeAll()
	mover, err := migrate.NewMover(topo, func(node sharding.Node) (S, error) {
		store, err := open(node)
		if err == nil {
			context.AfterFunc(closing, store.Close)
		}
		return store, err
	}, migrate.Config{})
	if err != nil {
		return err
	}
	return fn(mover)
}

// EachAtStartUp is [Each] for many instances at once. While another holds the cluster it
// tries the tool on connections that only read. If that works, there was nothing to do.
func EachAtStartUp[S Store](ctx context.Context, e Engine, topo topology.Store, open func(sharding.Node) (S, error), dsn func(sharding.Node) string, tables []shardsql.Table, tool shardsql.Tool) error {
	busy := func(err error) bool { return errors.Is(err, migrate.ErrBusy) }
	return WithMover(topo, open, func(mover *migrate.Mover) error {
		return retry.Backoff{First: 100 * time.Millisecond, Factor: 2, Max: 5 * time.Second, Jitter: true}.Do(ctx, busy, func() error {
			err := Each(ctx, e, mover, dsn, tables, tool)
			if busy(err) && upToDate(ctx, e, mover, dsn, tool) {
				return nil
			}
			return err
		})
	})
}

func upToDate(ctx context.Context, e Engine, mover *migrate.Mover, dsn func(sharding.Node) string, tool shardsql.Tool) bool {
	doc, err := mover.Topology(ctx)
	return err == nil && !slices.ContainsFunc(doc.Layout.Nodes(), func(node sharding.Node) bool {
		db, err := e.Open(dsn(node))
		if err != nil {
			return true
		}
		defer db.Close()
		reading, err := db.ToolDSN(ctx, dsn(node), true)
		if err != nil || tool(ctx, node, reading) != nil {
			return true
		}
		s, err := survey(ctx, db) // another instance may have yet to guard the new tables
		return err != nil || s.Ledger.unfinished(EachName)
	})
}

// Each runs a tool on every node in turn, while no move can start, and then guards what it made.
// Of tables, it declares what has come to exist. Until a run has ended well, moves are refused.
func Each(ctx context.Context, e Engine, mover *migrate.Mover, dsn func(sharding.Node) string, tables []shardsql.Table, tool shardsql.Tool) error {
	return withRegistry(ctx, e, mover, func(ctx context.Context, r registry) error {
		members, changed := r.members, false
		err := inTurn(members, func(node Member) error {
			before, err := survey(ctx, node)
			if err != nil {
				return err
			}
			writing, err := node.ToolDSN(ctx, dsn(node.Node), false)
			if err = cmp.Or(err, node.BeginMigration(ctx, EachName)); err != nil {
				return err
			}
			failure := tool(ctx, node.Node, writing)
			// Even a tool that failed may have changed tables that are in use.
			after, declared, err := declareWhatIsNew(context.WithoutCancel(ctx), node, tables)
			if err = errors.Join(failure, err); err == nil {
				changed = changed || declared || before.Ledger.unfinished(EachName) || len(after.Versions) == 0 || !maps.Equal(before.Versions, after.Versions)
			}
			return err
		})
		if err == nil && changed {
			if err = errors.Join(copyChangedReference(ctx, members), r.dropSeeds(ctx), r.keepIDsApart(ctx)); err == nil {
				err = r.settle(ctx, mover)
			}
		}
		if err != nil {
			return err
		}
		return inTurn(members, func(node Member) error { return node.ForgetMigration(ctx, EachName) })
	})
}

// declareWhatIsNew declares the tables and the indexes that have come to exist, and mends the
// guards. It returns the database as it was before, and whether anything was new.
func declareWhatIsNew(ctx context.Context, db Database, tables []shardsql.Table) (*Survey, bool, error) {
	s, err := survey(ctx, db)
	if err != nil {
		return nil, false, err
	}
	due := s.Schema.Due(tables)
	return s, len(due) > 0, db.Define(ctx, func(d Definer) error { return SetUpWith(ctx, d, due...) })
}

// copyChangedReference gives every node the first one's values of now() and the like.
func copyChangedReference(ctx context.Context, members []Member) error {
	first, err := survey(ctx, members[0])
	if err != nil {
		return err
	}
	return inTurn(members[1:], func(node Member) error {
		own, err := survey(ctx, node)
		if err != nil {
			return err
		}
		differ := slices.DeleteFunc(slices.Sorted(maps.Keys(first.Reference)), func(name string) bool { return own.Reference[name] == first.Reference[name] })
		switch table, err := withRowsOfItsOwn(ctx, own.Schema, differ, node, members[0]); {
		case err != nil || len(differ) == 0:
			return err
		case table != "":
			return migrate.RemedyCopyReference.Errorf("%w: reference table %s has rows that node %q lacks, perhaps made from sharded ones; "+
				"make the nodes agree, and then repeat this", sqlschema.ErrSchema, table, members[0].ID)
		}
		if err := node.CopyReference(ctx, members[0].Database, differ); err != nil {
			return fmt.Errorf("making its reference tables equal to those of node %q: %w", members[0].ID, err)
		}
		return nil
	})
}
