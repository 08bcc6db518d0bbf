// Package table decides which nodes hold each partition of a Slots or KeyRange
// layout. It knows nodes and partitions by index only.
//
// A table has a row of owners for each partition: its leader, its successor, who
// leads if the leader fails, and any further followers. Two rules bind it. The
// zone rule (zones.go) says how a row spreads over zones, and quotas (quota.go)
// say how many rows each node is in and how many it leads.
//
// A first table (first.go, followers.go) meets both by a frozen procedure, so
// that every release builds the same one. A later table is planned by
// [Rebalance], in steps that each keep what the earlier ones achieved:
//
//  1. Keep every copy that the zone rule allows, and fill the gaps (start.go).
//  2. Move copies until each node is within its quota, with the fewest
//     transfers, by min-cost flow (flow.go, search.go).
//  3. Elect leaders among the copies, by a second such flow (elect.go).
//  4. Choose among tables of equal cost: join a node's slots into runs
//     (runs.go), and scatter each leader's successors (successors.go, trade.go).
//
// [LowerPeak] and [EvenLoad] (relieve.go) ignore the quotas, and move measured
// load greedily within the zone rule.
package table

import "slices"

// A Node is what placement needs to know of a member.
type Node struct {
	Weight uint64 // positive, at most 1e15; only ratios matter
	Zone   int    // zones are numbered from 0 without gaps
}

// A Table lists the owners of each partition, the leader first. The zero value
// has no partitions. It is built with Append and only read from then on.
type Table struct {
	leaders []uint16 // repeats the first owners, densely, for lookups
	owners  []uint16
	ends    []uint32
}

// Append adds a partition with at least one owner.
func (t *Table) Append(owners ...uint16) {
	t.leaders = append(t.leaders, owners[0])
	t.owners = append(t.owners, owners...)
	t.ends = append(t.ends, uint32(len(t.owners)))
}

// Grow makes room for more partitions, which have so many owners in all.
func (t *Table) Grow(partitions, owners int) {
	t.leaders, t.owners, t.ends = slices.Grow(t.leaders, partitions), slices.Grow(t.owners, owners), slices.Grow(t.ends, partitions)
}

func fromRows(rows [][]uint16) *Table {
	t, copies := new(Table), 0
	for _, owners := range rows {
		copies += len(owners)
	}
	t.Grow(len(rows), copies)
	for _, owners := range rows {
		t.Append(owners...)
	}
	return t
}

// Len returns the number of partitions.
func (t *Table) Len() int { return len(t.leaders) }

// Leader returns the first owner of a partition.
func (t *Table) Leader(partition int) uint16 { return t.leaders[partition] }

// Owners returns a view that the caller must not change.
func (t *Table) Owners(partition int) []uint16 {
	var start uint32
	if partition > 0 {
		start = t.ends[partition-1]
	}
	end := t.ends[partition]
	return t.owners[start:end:end]
}
