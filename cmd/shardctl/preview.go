package main

import (
	"context"
	"maps"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// preview puts an empty store in the place of each database that is yet to be prepared.
func (a *app) preview(ctx context.Context, c *cluster, plan *sharding.Plan, joining []sharding.Node) (migrate.Preview, error) {
	sql := c.engine.sql
	if sql == nil {
		return c.Preview(ctx, plan)
	}
	if len(joining) > 0 {
		if err := sql.checkNewNodes(ctx, c.Mover, sql.dsn, joining...); err != nil {
			return migrate.Preview{}, then(err, "Nothing was changed. A new node must be an empty database that --dsn can reach, even if it has been a node before. To change the members' schema, use shardctl exec.")
		}
	}
	mover, err := a.newMover(c.topology, func(node sharding.Node) (migrate.Store, error) {
		if indexOf(joining, node.ID) >= 0 {
			return standIn{migrate.NewMemory()}, nil
		}
		return c.engine.open(node)
	})
	if err != nil {
		return migrate.Preview{}, err
	}
	return mover.Preview(ctx, plan)
}

// A standIn is a database that is yet to be prepared.
type standIn struct{ *migrate.Memory }

// Inspect finds the unique values that two sources would both bring. That reads only
// the sources, so one of them can answer.
func (standIn) Inspect(ctx context.Context, in migrate.Inspection) (migrate.Findings, error) {
	if len(in.Arriving) < 2 {
		return migrate.Findings{}, nil
	}
	found, err := in.Arriving[0].Store.(migrate.Inspector).Inspect(ctx, migrate.Inspection{Keyspace: in.Keyspace, Arriving: in.Arriving, Brief: true})
	return migrate.Findings{Problems: slices.DeleteFunc(found.Problems, func(p migrate.Problem) bool {
		return p.Remedy != migrate.RemedyDeduplicate
	})}, err
}

func (a *app) showTransfers(p migrate.Preview) (total migrate.Share) {
	var rows [][]string
	for _, t := range p.Transfers {
		total = migrate.Share{Slots: total.Slots + t.Slots, Rows: total.Rows + t.Rows, Bytes: total.Bytes + t.Bytes}
		rows = append(rows, []string{name(t.From), name(t.To), number(t.Slots), known(p.Measured, number(t.Rows)), known(p.Measured, size(t.Bytes))})
	}
	switch {
	case len(rows) == 0:
		a.say("No key moves.")
	case p.Measured:
		a.say("To move: %s, with about %s and %s.", count(total.Slots, "slot"), count(total.Rows, "row"), size(total.Bytes))
	default:
		a.say("To move: %s, whose size could not be measured.", count(total.Slots, "slot"))
	}
	if p.Cuts {
		a.say("Some keys get a new slot, so every node takes part.")
	}
	a.longTable("\nFROM\tTO\tSLOTS\tROWS\tSIZE", rows)
	return total
}

func known(measured bool, figure string) string {
	if !measured {
		return "?"
	}
	return figure
}

func (a *app) showBalance(p migrate.Preview) (nodes []balanceJSON) {
	weigh := func(s migrate.Share) float64 { return float64(s.Slots) }
	if slices.ContainsFunc(slices.Collect(maps.Values(p.Before)), func(s migrate.Share) bool { return s.Bytes > 0 }) {
		weigh = func(s migrate.Share) float64 { return float64(s.Bytes) }
	}
	everyone := maps.Clone(p.Before)
	maps.Copy(everyone, p.After)
	var most float64
	for _, id := range slices.SortedFunc(maps.Keys(everyone), compareIDs) {
		nodes = append(nodes, balanceJSON{id, p.Before[id], p.After[id]})
		most = max(most, weigh(p.Before[id]), weigh(p.After[id]))
	}
	var rows [][]string
	for _, n := range nodes {
		rows = append(rows, []string{
			name(n.ID), number(n.Before.Slots) + " -> " + number(n.After.Slots), known(p.Measured, size(n.Before.Bytes)+" -> "+size(n.After.Bytes)),
			a.bar(weigh(n.Before), most), a.bar(weigh(n.After), most),
		})
	}
	heading := "\nNODE\tSLOTS\tSIZE"
	if a.columns > 0 {
		heading += "\tBEFORE\tAFTER"
	}
	a.longTable(heading, rows)
	a.say("")
	return nodes
}
