package sqladmin

import (
	"context"
	"fmt"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// An IDGenerator is a database's sequences or AUTO_INCREMENT columns. Each node has a
// series of its own, numbered from 0: the IDs that leave one remainder of a common step.
type IDGenerator interface {
	// Series returns what the database, which is that of the node, has recorded.
	Series(ctx context.Context, node string) (SeriesRecord, error)
	// SaveSeries records the cluster's, with the node's among them.
	SaveSeries(ctx context.Context, node string, record SeriesRecord) error
	// NarrowIDs reports the columns that Widen would rewrite. It fails if that cannot be done.
	NarrowIDs(ctx context.Context) ([]migrate.Problem, error)
	// Widen makes bigint of each column that will hold interleaved IDs.
	Widen(ctx context.Context) error
	// Floors returns, for each generator by name, a value above all that it has given
	// out. With others, it allows for those that it gives out until Interleave.
	Floors(ctx context.Context, series int, others bool) (map[string]uint64, error)
	// Interleave has each generator go on above its floor, unless it is in the series already.
	Interleave(ctx context.Context, series int, floors map[string]uint64) error
}

// A SeriesRecord says which series have been given out.
type SeriesRecord struct {
	ByNode map[string]int
	Next   int // above every one that was ever given out, also to nodes that have left
	Limit  int // the step, and so the number of series
}

// InterleaveIDs keeps the nodes from giving out the same IDs, which rows keep when they move.
func InterleaveIDs(ctx context.Context, e Engine, mover *migrate.Mover) error {
	return exclusively(ctx, e, mover, func(ctx context.Context, members []Member) error {
		// No node is changed unless all can be, and none gives out a large ID until all can take it.
		err := inTurn(members, func(node Member) error {
			_, err := node.NarrowIDs(ctx)
			return err
		})
		if err == nil {
			err = inTurn(members, func(node Member) error { return node.Widen(ctx) })
		}
		if err == nil {
			_, err = interleave(ctx, members)
		}
		return err
	})
}

// IDs is what a new node needs to give out IDs of its own.
type IDs struct {
	Series SeriesRecord
	Floors map[string]uint64
}

// interleave also reserves a series for each node that is about to join.
func interleave(ctx context.Context, members []Member, joining ...*newNode) (ids IDs, err error) {
	if ids.Series, err = assignSeries(ctx, members, joining); err != nil {
		return ids, err
	}
	ids.Floors = map[string]uint64{}
	err = inTurn(members, func(node Member) error {
		floors, err := node.Floors(ctx, ids.Series.ByNode[node.ID], len(members) > 1)
		for name, floor := range floors {
			ids.Floors[name] = max(ids.Floors[name], floor)
		}
		return err
	})
	if err != nil {
		return ids, err
	}
	return ids, inTurn(members, func(node Member) error { return node.Interleave(ctx, ids.Series.ByNode[node.ID], ids.Floors) })
}

// assignSeries saves the result on every member, so that any may leave.
func assignSeries(ctx context.Context, members []Member, joining []*newNode) (SeriesRecord, error) {
	all, holders := SeriesRecord{ByNode: map[string]int{}}, map[int]string{}
	var nodes []sharding.Node
	err := inTurn(members, func(node Member) error {
		own, err := node.Series(ctx, node.ID)
		for id, series := range own.ByNode {
			if _, taken := holders[series]; !taken { // a node that was made from another's dump has its series
				all.ByNode[id], holders[series] = series, id
			}
		}
		all.Next, all.Limit, nodes = max(all.Next, own.Next), own.Limit, append(nodes, node.Node)
		return err
	})
	if err != nil {
		return all, err
	}
	for _, node := range joining {
		_, assigned := all.ByNode[node.ID]
		series, had := node.series[node.ID] // from an earlier try, which reserved it
		if _, taken := holders[series]; had && !assigned && !taken && series < all.Next {
			all.ByNode[node.ID], holders[series] = series, node.ID
		}
		nodes = append(nodes, node.Node)
	}
	for _, node := range nodes {
		if _, assigned := all.ByNode[node.ID]; !assigned {
			all.ByNode[node.ID], all.Next = all.Next, all.Next+1
		}
	}
	if all.Next > all.Limit {
		return all, fmt.Errorf("%w: IDs can be interleaved over %d nodes, counting those that have left", sqlschema.ErrSchema, all.Limit)
	}
	return all, inTurn(members, func(node Member) error { return node.SaveSeries(ctx, node.ID, all) })
}
