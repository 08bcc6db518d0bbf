package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// PrepareNodes makes empty databases ready to join the cluster. Each gets the schema
// of the first member, with its owners and privileges, then [Setup], the rows of the
// reference tables, and IDs of its own. So [InterleaveIDs] must have been called, and
// the database and the roles must exist on its server.
//
// dsn returns the connection string of any node. The schema comes through pg_dump,
// which must be on the PATH and no older than the first member's server; a database
// that has the same tables already, with no rows, keeps them. It changes all or nothing
// in each database, and may be repeated. For a node that has joined it does nothing,
// unless that has lost its database: then Mover.WriteOff may follow.
func PrepareNodes(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, nodes ...sharding.Node) error {
	return withNewcomers(ctx, mover, dsn, nodes, func(in *intake, others []member) error {
		if in.rejoining { // the lock cannot be had while a node is missing
			return in.prepare(ctx, others)
		}
		return exclusively(ctx, mover, in.prepare)
	})
}

// CheckNewNodes fails if [PrepareNodes] would refuse a database, or could not
// create the schema in it. It changes nothing, and needs no [InterleaveIDs] yet.
func CheckNewNodes(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, nodes ...sharding.Node) error {
	return withNewcomers(ctx, mover, dsn, nodes, func(in *intake, others []member) error {
		return in.each(ctx, func(p *preparation) error {
			err := p.withSchema(ctx, others[0], func(_, _ pgx.Tx, _ survey) error { return errRehearsed })
			if errors.Is(err, errRehearsed) {
				return nil
			}
			return err
		})
	})
}

// An intake is the databases that are prepared together.
type intake struct {
	newcomers          []*preparation
	rejoining          bool // one is a member that has lost its database
	dsn                func(sharding.Node) string
	dump               func() (string, error) // the first member's schema
	remainders, floors map[string]int64
}

type preparation struct {
	*intake
	sharding.Node
	pool          *pgxpool.Pool // only while it is its turn
	blank, fenced bool          // the database has no tables; it has been a node
}

// withNewcomers calls fn, unless all the nodes are at work in the cluster.
func withNewcomers(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, nodes []sharding.Node,
	fn func(in *intake, others []member) error,
) error {
	status, err := mover.Status(ctx)
	if err != nil {
		return err
	}
	in := &intake{dsn: dsn}
	for _, node := range nodes {
		if in.find(node.ID) < 0 {
			in.newcomers = append(in.newcomers, &preparation{intake: in, Node: node})
		}
	}
	if err := in.each(ctx, func(p *preparation) error { return p.look(ctx) }); err != nil {
		return err
	}
	var others []member
	for _, other := range status.Nodes {
		if at := in.find(other.ID); at >= 0 && in.newcomers[at].fenced {
			in.newcomers = slices.Delete(in.newcomers, at, at+1)
		} else if at >= 0 {
			in.rejoining = true
			continue
		}
		pool, err := pgxpool.New(ctx, dsn(other.Node))
		if err != nil {
			return err
		}
		defer pool.Close()
		others = append(others, member{other.Node, &Store{pool: pool, cfg: Config{SkipDurabilityCheck: true}}})
	}
	slices.SortFunc(others, func(a, b member) int { return cmp.Compare(a.ID, b.ID) })
	switch {
	case len(in.newcomers) == 0:
		return nil
	case len(others) == 0:
		return fmt.Errorf("%w: there is no other node to copy the schema from", migrate.ErrInvalid)
	}
	in.dump = sync.OnceValues(func() (string, error) { return dumpSchema(ctx, dsn(others[0].Node)) })
	return fn(in, others)
}

func (in *intake) find(id string) int {
	return slices.IndexFunc(in.newcomers, func(p *preparation) bool { return p.ID == id })
}

// each connects to a few newcomers at once, and returns every failure.
func (in *intake) each(ctx context.Context, fn func(*preparation) error) error {
	failures := make([]error, len(in.newcomers))
	var group errgroup.Group
	group.SetLimit(4)
	for i, p := range in.newcomers {
		group.Go(func() (err error) {
			if p.pool, err = pgxpool.New(ctx, in.dsn(p.Node)); err == nil {
				defer p.pool.Close()
				err = fn(p)
			}
			if err != nil {
				failures[i] = fmt.Errorf("preparing node %q: %w", p.ID, err)
			}
			return nil
		})
	}
	return errors.Join(append(failures, group.Wait())...)
}

func (p *preparation) look(ctx context.Context) error {
	err := pgx.BeginTxFunc(ctx, p.pool, reading, func(tx pgx.Tx) error {
		s, err := takeSurvey(ctx, tx)
		if err == nil {
			p.blank, p.fenced = len(s.relations) == 0, s.header.Scheme != nil
		}
		return err
	})
	const noDatabase = "3D000"
	if sqlState(err) == noDatabase { // wrap would advise Setup
		return fmt.Errorf("postgres: %w; create it", err)
	}
	return wrap(err)
}

func (in *intake) prepare(ctx context.Context, members []member) (err error) {
	var ids, pending []string
	for _, p := range in.newcomers {
		ids = append(ids, p.ID)
	}
	if in.remainders, err = assignRemainders(ctx, members, ids...); err != nil {
		return err
	}
	if in.floors, pending, err = findFloors(ctx, members, in.remainders); err != nil {
		return err
	}
	if len(pending) > 0 {
		return migrate.RemedyInterleaveIDs.Errorf("%w: a new node would repeat the IDs of sequence %s; first have the nodes take turns at IDs", ErrSchema, pending[0])
	}
	return in.each(ctx, func(p *preparation) error {
		return p.withSchema(ctx, members[0], func(source, target pgx.Tx, model survey) error { return p.fill(ctx, source, target, model) })
	})
}
