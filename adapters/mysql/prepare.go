package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/go-sql-driver/mysql"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// PrepareNodes makes empty databases ready to join the cluster, and creates them if need
// be. It copies a member's tables, views, routines and triggers, calls [Setup], copies the
// reference rows, and gives each node IDs of its own. If those need widening, [InterleaveIDs]
// must have been called. dsn says how to reach any node. The mover must open [Store]s.
//
// It may be repeated. It does nothing for a node that has joined, unless that has
// lost its database and is to be given to Mover.WriteOff.
func PrepareNodes(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, nodes ...sharding.Node) error {
	locked := false
	err := exclusively(ctx, mover, func(ctx context.Context, members []member) error {
		locked = true
		return prepare(ctx, members, nodes, dsn)
	})
	if locked || !errors.Is(err, migrate.ErrUnprepared) {
		return err
	}
	// No move can start until the node is written off, and the lock needs every node.
	return withMembers(ctx, mover, dsn, func(members []member) error {
		if slices.ContainsFunc(nodes, func(node sharding.Node) bool { return !includes(members, node.ID) }) {
			return err
		}
		return prepare(ctx, members, nodes, dsn)
	})
}

// CheckNewNodes fails if [PrepareNodes] would refuse, and changes nothing.
func CheckNewNodes(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, nodes ...sharding.Node) error {
	return withMembers(ctx, mover, dsn, func(members []member) error {
		nodes := slices.DeleteFunc(slices.Clone(nodes), func(node sharding.Node) bool { return includes(members, node.ID) })
		if len(nodes) == 0 {
			return nil
		}
		var model blueprint
		err := onEach(ctx, members[:1], func(_ int, c *session) error {
			_, err := c.planWidening()
			if err == nil {
				err = model.readLedger(c)
			}
			return err
		})
		if err != nil {
			return err
		}
		return aFewAtOnce(nodes, func(node sharding.Node) error {
			joining, err := connect(node, dsn)
			if err != nil {
				return err
			}
			defer joining.Close()
			if err := joining.borrow(ctx, 0, model.checkEmpty); !hasNumber(err, unknownDatabase) {
				return joining.failure(err)
			}
			return nil
		})
	})
}

func includes(members []member, id string) bool {
	return slices.ContainsFunc(members, func(n member) bool { return n.id == id })
}

// aFewAtOnce returns every failure.
func aFewAtOnce(nodes []sharding.Node, fn func(sharding.Node) error) error {
	failures := make([]error, len(nodes))
	var group errgroup.Group
	group.SetLimit(4)
	for i, node := range nodes {
		group.Go(func() error {
			failures[i] = fn(node)
			return nil
		})
	}
	return errors.Join(append(failures, group.Wait())...)
}

// withMembers calls fn with every node, and takes no lock.
func withMembers(ctx context.Context, mover *migrate.Mover, dsn func(sharding.Node) string, fn func([]member) error) error {
	status, err := mover.Status(ctx)
	if err != nil {
		return err
	}
	nodes := make([]member, len(status.Nodes))
	for i, node := range status.Nodes {
		if nodes[i], err = connect(node.Node, dsn); err != nil {
			return err
		}
		defer nodes[i].Close()
	}
	return fn(nodes)
}

// connect opens a node's database. The mover judges its durability.
func connect(node sharding.Node, dsn func(sharding.Node) string) (member, error) {
	n := member{id: node.ID}
	cfg, err := parseDSN(dsn(node))
	if err != nil {
		return n, n.failure(fmt.Errorf("mysql: %w config: %w", migrate.ErrInvalid, err))
	}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return n, n.failure(wrap(err))
	}
	n.Store = &Store{db: sql.OpenDB(connector), cfg: Config{SkipDurabilityCheck: true}}
	n.db.SetMaxIdleConns(0)
	return n, nil
}

func prepare(ctx context.Context, members []member, nodes []sharding.Node, dsn func(sharding.Node) string) error {
	var joining []member
	var due []sharding.Node
	for _, node := range nodes {
		n, err := connect(node, dsn)
		if err != nil {
			return err
		}
		defer n.Close()
		var fenced bool
		if includes(members, n.id) {
			err := wrap(n.db.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM sharding_fences)").Scan(&fenced))
			if err != nil && !errors.Is(err, errNotSetUp) {
				return n.failure(err)
			}
		}
		if !fenced && !includes(joining, n.id) {
			joining, due = append(joining, n), append(due, node)
		}
	}
	others := slices.DeleteFunc(slices.Clone(members), func(n member) bool { return includes(joining, n.id) })
	switch {
	case len(joining) == 0:
		return nil
	case len(others) == 0:
		return fmt.Errorf("mysql: %w: there is no other node to copy the schema from", migrate.ErrInvalid)
	}
	var model blueprint
	if err := others[0].session(ctx, 0, model.read); err != nil {
		return others[0].failure(err)
	}
	err := aFewAtOnce(due, func(node sharding.Node) error {
		n := joining[slices.IndexFunc(joining, func(n member) bool { return n.id == node.ID })]
		if err := createDatabase(ctx, dsn(node), model.charset); err != nil {
			return n.failure(wrap(err))
		}
		return n.failure(model.build(ctx, others[0].Store, n.Store))
	})
	if err != nil {
		return err
	}
	return interleave(ctx, append(others, joining...))
}

func createDatabase(ctx context.Context, dsn, charset string) error {
	cfg, err := parseDSN(dsn)
	if err != nil {
		return err
	}
	statement := "CREATE DATABASE IF NOT EXISTS " + quote(cfg.DBName) + " " + charset
	cfg.DBName = ""
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return err
	}
	server := sql.OpenDB(connector)
	_, err = server.ExecContext(ctx, statement)
	return errors.Join(err, server.Close())
}
