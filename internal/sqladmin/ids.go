package sqladmin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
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
	// CheckIDs fails if a generator cannot be shared out, as when its column is too narrow.
	CheckIDs(ctx context.Context) error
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
	Limit  int // how many there can be
}

// InterleaveIDs keeps the nodes from giving out the same IDs, which rows keep when they move.
func InterleaveIDs(ctx context.Context, e Engine, mover *migrate.Mover) error {
	return exclusively(ctx, e, mover, func(ctx context.Context, members []Member) error {
		_, err := interleave(ctx, members)
		return err
	})
}

// Found does the work of [migrate.Founder]. It leaves alone nodes whose IDs have been kept apart by
// other means, and those that are yet to be adopted, since a running application must notice nothing.
func Found(ctx context.Context, e Engine, nodes []sharding.Node, stores []migrate.Store) error {
	members, err := membersOf(e, nodes, stores)
	if err != nil || len(members) == 1 {
		return err
	}
	due := false
	for _, node := range members {
		s, err := survey(ctx, node)
		if err != nil {
			return &migrate.NodeError{Node: node.ID, Err: err}
		}
		if !s.Adopted || len(s.Awaiting) > 0 {
			return nil
		}
		due = due || len(s.IDs) == 0 || len(s.commonIDs()) > 0 // with none, for the tables that come later
	}
	if !due {
		return nil
	}
	if _, err = interleave(ctx, members); err != nil {
		return fmt.Errorf("giving each node IDs of its own: %w", err)
	}
	return nil
}

func (s *Survey) commonIDs() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.IDs)), func(name string) bool { return s.IDs[name] })
}

// idProblems reports an adopted node that gives out the same IDs as others do.
func idProblems(own *Survey, in migrate.Inspection) (problems []migrate.Problem) {
	table, ok := in.Keyspace.(*keyspace.Table)
	if !ok || !own.Adopted || len(in.Owned) == 0 || len(in.Owned) == len(table.Slots()) {
		return nil
	}
	for _, name := range own.commonIDs() {
		problems = append(problems, sqlschema.RepeatedIDs("%s gives out the same IDs as on the other nodes", name))
	}
	return problems
}

// IDs is what a new node needs to give out IDs of its own.
type IDs struct {
	Series SeriesRecord
	Floors map[string]uint64
}

// interleave also reserves a series for each node that is about to join.
func interleave(ctx context.Context, members []Member, joining ...*newNode) (ids IDs, err error) {
	if err = inTurn(members, func(node Member) error { return node.CheckIDs(ctx) }); err != nil {
		return ids, err
	}
	if ids.Series, err = assignSeries(ctx, members, joining); err != nil {
		return ids, err
	}
	if ids.Floors, err = highestFloors(ctx, members, ids.Series, len(members) > 1); err != nil {
		return ids, err
	}
	err = inTurn(members, func(node Member) error { return node.Interleave(ctx, ids.Series.ByNode[node.ID], ids.Floors) })
	if err == nil && len(joining) > 0 { // until now, a member could give out IDs of a new node's series
		ids.Floors, err = highestFloors(ctx, members, ids.Series, false)
	}
	return ids, err
}

func highestFloors(ctx context.Context, members []Member, series SeriesRecord, others bool) (map[string]uint64, error) {
	highest := map[string]uint64{}
	return highest, inTurn(members, func(node Member) error {
		floors, err := node.Floors(ctx, series.ByNode[node.ID], others)
		for name, floor := range floors {
			highest[name] = max(highest[name], floor)
		}
		return err
	})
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
