package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// PrepareNode makes an empty database ready to join the cluster, and creates it if
// need be. It copies another node's tables, views, routines and triggers, calls
// [Setup], copies the reference rows, and gives the node IDs of its own. If those
// need widening, [InterleaveIDs] must have been called. dsn says how to reach this node or any other. The mover must open [Store]s.
//
// It may be repeated. It does nothing for a node that has joined, unless that has
// lost its database and is to be given to Mover.WriteOff.
func PrepareNode(ctx context.Context, mover *migrate.Mover, node sharding.Node, dsn func(sharding.Node) string) error {
	locked := false
	err := exclusively(ctx, mover, func(ctx context.Context, nodes []member) error {
		locked = true
		return prepare(ctx, nodes, node, dsn)
	})
	if locked || !errors.Is(err, migrate.ErrUnprepared) {
		return err
	}
	// No move can start until the node is written off, and the lock needs every node.
	return withMembers(ctx, mover, dsn, func(nodes []member) error {
		if !slices.ContainsFunc(nodes, func(n member) bool { return n.id == node.ID }) {
			return err
		}
		return prepare(ctx, nodes, node, dsn)
	})
}

// CheckNewNode fails if [PrepareNode] would refuse, and changes nothing.
func CheckNewNode(ctx context.Context, mover *migrate.Mover, node sharding.Node, dsn func(sharding.Node) string) error {
	return withMembers(ctx, mover, dsn, func(nodes []member) error {
		if slices.ContainsFunc(nodes, func(n member) bool { return n.id == node.ID }) {
			return nil
		}
		var model blueprint
		err := onEach(ctx, nodes[:1], func(_ int, c *session) error {
			_, err := c.planWidening()
			if err == nil {
				err = model.readLedger(c)
			}
			return err
		})
		if err != nil {
			return err
		}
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

func prepare(ctx context.Context, nodes []member, node sharding.Node, dsn func(sharding.Node) string) error {
	joining, err := connect(node, dsn)
	if err != nil {
		return err
	}
	defer joining.Close()
	others := slices.DeleteFunc(slices.Clone(nodes), func(n member) bool { return n.id == node.ID })
	if len(others) < len(nodes) {
		var fenced bool
		err := wrap(joining.db.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM sharding_fences)").Scan(&fenced))
		if fenced || len(others) == 0 || err != nil && !errors.Is(err, errNotSetUp) {
			return joining.failure(err)
		}
	}
	var model blueprint
	if err := others[0].session(ctx, 0, model.read); err != nil {
		return others[0].failure(err)
	}
	if err := createDatabase(ctx, dsn(node), model.charset); err != nil {
		return joining.failure(wrap(err))
	}
	if err := model.build(ctx, others[0].Store, joining.Store); err != nil {
		return joining.failure(err)
	}
	return interleave(ctx, append(others, joining))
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
