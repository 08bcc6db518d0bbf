package sqladmin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// A Template is one node's schema, reference rows and records, for making new nodes.
type Template interface {
	// CreateDatabase makes the database that dsn names, or says how to.
	CreateDatabase(ctx context.Context, dsn string) error
	// Rehearse fails if it can tell that Build would. db is nil if it does not exist yet.
	Rehearse(ctx context.Context, db Database) error
	// Build creates the tables that db lacks, sets it up, copies the reference rows and
	// the ledger, and gives it the node's IDs. It may be repeated.
	Build(ctx context.Context, db Database, node string, ids IDs) error
}

// PrepareNodes makes empty databases ready to join the cluster. It does nothing for
// a node that has joined, unless that has lost its database.
func PrepareNodes(ctx context.Context, e Engine, mover *migrate.Mover, dsn func(sharding.Node) string, nodes []sharding.Node) error {
	p := &preparation{engine: e, dsn: dsn}
	return p.with(ctx, mover, nodes, func(ctx context.Context, members []Member) error {
		if p.replacing { // the lock needs every node, and no move can start until this one is back
			return p.build(ctx, members)
		}
		return exclusively(ctx, e, mover, p.build)
	})
}

// CheckNewNodes fails if [PrepareNodes] would. It changes nothing.
func CheckNewNodes(ctx context.Context, e Engine, mover *migrate.Mover, dsn func(sharding.Node) string, nodes []sharding.Node) error {
	p := &preparation{engine: e, dsn: dsn}
	return p.with(ctx, mover, nodes, func(ctx context.Context, members []Member) error {
		if err := members[0].CheckIDs(ctx); err != nil {
			return err
		}
		template, err := p.check(ctx, members[0])
		if err != nil {
			return err
		}
		return p.each(func(node *newNode, db Database) error {
			if node.missing {
				db = nil
			}
			return template.Rehearse(ctx, db)
		})
	})
}

// A preparation is the databases that are prepared together.
type preparation struct {
	engine    Engine
	dsn       func(sharding.Node) string
	table     *topology.Table
	nodes     []*newNode
	replacing bool // one is a member that has lost its database
}

type newNode struct {
	sharding.Node
	missing, fenced bool           // the database does not exist; it has been a node
	series          map[string]int // as its database has them recorded
}

// with finds the nodes that need preparing and, if there are any, calls fn with the other members.
func (p *preparation) with(ctx context.Context, mover *migrate.Mover, nodes []sharding.Node, fn func(context.Context, []Member) error) error {
	doc, err := mover.Topology(ctx)
	if err == nil {
		p.table, err = doc.Table()
	}
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if p.index(node.ID) < 0 {
			p.nodes = append(p.nodes, &newNode{Node: node})
		}
	}
	err = p.each(func(node *newNode, db Database) error {
		s, err := survey(ctx, db)
		if node.missing, node.fenced = errors.Is(err, ErrNoDatabase), err == nil && s.Scheme != ""; node.missing {
			return nil
		}
		if err == nil && s.Ledger.Complete {
			var record SeriesRecord
			record, err = db.Series(ctx, node.ID)
			node.series = record.ByNode
		}
		return err
	})
	if err != nil {
		return err
	}
	var others []Member
	for _, member := range doc.Layout.Nodes() {
		if at := p.index(member.ID); at >= 0 && p.nodes[at].fenced {
			p.nodes = slices.Delete(p.nodes, at, at+1)
		} else if at >= 0 {
			p.replacing = true
			continue
		}
		db, err := p.engine.Open(p.dsn(member))
		if err != nil {
			return &migrate.NodeError{Node: member.ID, Err: err}
		}
		defer db.Close()
		others = append(others, Member{member, db})
	}
	slices.SortFunc(others, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	switch {
	case len(p.nodes) == 0:
		return nil
	case len(others) == 0:
		return fmt.Errorf("%w: there is no other node to copy the schema from", migrate.ErrInvalid)
	}
	return fn(ctx, others)
}

func (p *preparation) index(id string) int {
	return slices.IndexFunc(p.nodes, func(n *newNode) bool { return n.ID == id })
}

// each connects to a few new nodes at a time, and returns every failure.
func (p *preparation) each(fn func(*newNode, Database) error) error {
	failures := make([]error, len(p.nodes))
	var group errgroup.Group
	group.SetLimit(4)
	for i, node := range p.nodes {
		group.Go(func() error {
			db, err := p.engine.Open(p.dsn(node.Node))
			if err == nil {
				defer db.Close()
				err = fn(node, db)
			}
			if err != nil {
				failures[i] = fmt.Errorf("preparing %w", &migrate.NodeError{Node: node.ID, Err: err})
			}
			return nil
		})
	}
	return errors.Join(append(failures, group.Wait())...)
}

// check returns the model's template, unless a new node's database is unfit for it.
func (p *preparation) check(ctx context.Context, model Member) (Template, error) {
	cluster, err := survey(ctx, model)
	if err == nil {
		err = sqlschema.Refusal(cluster.Ledger.problems())
	}
	if err != nil {
		return nil, &migrate.NodeError{Node: model.ID, Err: err}
	}
	err = p.each(func(node *newNode, db Database) error {
		if node.missing {
			return nil
		}
		return db.Read(ctx, nil, func(s Snapshot) error { return p.requireUnused(ctx, s, cluster) })
	})
	if err != nil {
		return nil, err
	}
	return model.Template(ctx, p.dsn(model.Node))
}

// requireUnused refuses a database that is in use, or was a node before the schema changed.
func (p *preparation) requireUnused(ctx context.Context, s Snapshot, cluster *Survey) error {
	refuse := func(format string, args ...any) error {
		return fmt.Errorf("%w: %s; a new node must be an empty database", sqlschema.ErrSchema, fmt.Sprintf(format, args...))
	}
	fences, err := s.Fences(ctx)
	if err != nil {
		return err
	}
	own := s.Survey()
	// A slot that a cut has replaced keeps its fence, and its number is never used again.
	hadCuts := keyspace.CutEpoch(own.Scheme) > 0 && migrate.RelatedSchemes(own.Scheme, p.table.Scheme())
	for slot, state := range fences {
		if retired := hadCuts && slot < p.table.Len() && p.table.Owner(slot) == ""; state != migrate.Gone && !retired {
			return refuse("the database is a node already")
		}
	}
	if name := own.Ledger.Missed(cluster.Ledger); name != "" {
		return refuse("the database has missed migration %q", name)
	}
	// A former node still has its local rows, and its reference rows are about to be replaced.
	mayBeFilled := slices.Concat(cluster.Schema.Names(sqlschema.Reference), cluster.Schema.Names(sqlschema.Local), cluster.Schema.Names(sqlschema.Undeclared))
	var tables []string
	for _, t := range own.Schema.Tables {
		if !slices.Contains(mayBeFilled, t.Quoted) {
			tables = append(tables, t.Quoted)
		}
	}
	filled, err := s.Filled(ctx, tables)
	if len(filled) > 0 {
		return refuse("table %s has rows", filled[0])
	}
	return err
}

func (p *preparation) build(ctx context.Context, members []Member) error {
	template, err := p.check(ctx, members[0])
	if err != nil {
		return err
	}
	ids, err := interleave(ctx, members, p.nodes...)
	if err != nil {
		return err
	}
	return p.each(func(node *newNode, db Database) error {
		if node.missing {
			if err := template.CreateDatabase(ctx, p.dsn(node.Node)); err != nil {
				return err
			}
		}
		return template.Build(ctx, db, node.ID, ids)
	})
}
