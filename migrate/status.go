package migrate

import (
	"context"
	"slices"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/diagnosis"
	"github.com/sharding/sharding/migrate/internal/heartbeat"
	"github.com/sharding/sharding/topology"
)

// Status is a summary of a cluster.
type Status struct {
	Version uint64 // of the topology
	Format  int    // of the topology
	Nodes   []NodeStatus
	Moves   []MoveStatus // under way, or a cut
	Mover   *MoverStatus // nil if none is at work, or has died at it
	// Unfinished is set if the saved plan has more to do.
	Unfinished bool
	// Problems are those of [Mover.Check] that show in the fences and the mover, and
	// those that are quickly seen: nodes that differ, a lost guard, a migration half done.
	Problems []Problem
}

// NodeStatus is one node's part of a [Status].
type NodeStatus struct {
	sharding.Node
	Slots       int // that it owns
	Reachable   bool
	Measured    bool  // the store is a [Measurer], and answered in time
	Rows, Bytes int64 // estimates
}

// MoverStatus is the mover's part of a [Status].
type MoverStatus struct {
	Host     string
	PID      int
	LastSeen time.Time // by its own clock
	Alive    bool      // its heart beat while it was watched, for two seconds
	Progress Progress
}

// Status asks every node and watches the mover, all at once. It waits two seconds for
// a node that does not answer, and up to Config.CallTimeout for one that is slow to inspect.
func (m *Mover) Status(ctx context.Context) (Status, error) {
	c, err := m.fleet.Load(ctx)
	if err != nil {
		return Status{}, err
	}
	var s *diagnosis.Survey
	var h heartbeat.Beat
	var alive bool
	var plan struct{ Done bool }
	var planned uint64
	var nodes []NodeStatus
	var problems []Problem
	err = calls.Parallel([]func() error{
		func() (err error) {
			if s, err = m.fleet.Survey(ctx, c, c.Layout.Nodes(), calls.ShortTimeout); err == nil {
				problems, err = m.inspectAll(ctx, examination{work: &remainingWork{State: c}, survey: s, glance: true}, c.Layout.Nodes())
			}
			return err
		},
		func() (err error) { h, _, alive, err = heartbeat.Await(ctx, m.fleet, calls.ShortTimeout); return err },
		func() (err error) { planned, err = m.fleet.ReadNote(ctx, planNote, &plan); return err },
		func() (err error) { nodes, err = m.sizes(ctx, c); return err },
	}, func(_ int, ask func() error) error { return ask() })
	if err != nil {
		return Status{}, err
	}
	now, err := m.fleet.Load(ctx)
	if err == nil && planned > 0 && !plan.Done { // its mover may have finished while it was watched
		_, err = m.fleet.ReadNote(ctx, planNote, &plan)
	}
	if err != nil {
		return Status{}, err
	}

	status := Status{Version: now.Version, Format: format, Nodes: nodes, Mover: moverStatus(h, alive), Unfinished: planned > 0 && !plan.Done}
	if status.Problems = problems; !alive {
		status.Problems = append(status.Problems, diagnosis.Stuck(c, now, !h.Absent())...)
	}
	for i, member := range nodes {
		nodes[i].Reachable = !slices.ContainsFunc(status.Problems, func(p Problem) bool { return p.Kind == KindUnreachable && p.Node == member.ID })
	}
	switch silent := status.Mover != nil && !alive; {
	case silent && h.Exclusive:
		status.Problems = append(status.Problems, Problem{
			Kind: KindStuck, Detail: "the process that runs a migration or the like is dead or paused, and may be holding locks", Cure: "end its work", Remedy: RemedyStop,
		})
	case silent && status.Unfinished && !now.Busy():
		status.Problems = append(status.Problems, Problem{Kind: KindStuck, Detail: "the mover died before the end of its plan", Cure: "resume the plan, or stop it", Remedy: RemedyResume})
	}
	status.Moves = moveStatuses(now, s, h, alive)
	return status, nil
}

func moverStatus(h heartbeat.Beat, alive bool) *MoverStatus {
	if h.Absent() {
		return nil
	}
	return &MoverStatus{Host: h.Host, PID: h.PID, LastSeen: h.At, Alive: alive, Progress: h.Progress}
}

func moveStatuses(c *cluster.State, s *diagnosis.Survey, h heartbeat.Beat, alive bool) (statuses []MoveStatus) {
	moves := c.Moves
	if cut := c.Cut(); cut != nil {
		moves = []topology.Move{{Epoch: cut.Epoch}}
	}
	for _, move := range moves {
		var status MoveStatus
		if i := slices.IndexFunc(h.Moves, func(m MoveStatus) bool { return (cluster.MoveID{Epoch: m.Epoch, Source: m.From}) == cluster.IDOf(move) }); i >= 0 {
			status = h.Moves[i]
		}
		status.Epoch, status.From, status.To, status.Slots, status.Phase = move.Epoch, move.From, move.To, len(move.Slots), move.Phase
		switch {
		case move.Phase == "":
			status.Step = StepCutting
		case !alive && s.Refuses(move):
			// It froze after the last heartbeat, if that does not say so.
			if status.Step = StepFreezing; !h.Absent() {
				status.Frozen += max(time.Since(h.At), 0)
			}
		case !alive && status.Step == StepFreezing: // it died before the fence was set
			status.Step, status.Frozen = StepCatchingUp, 0
		}
		statuses = append(statuses, status)
	}
	return statuses
}

// sizes leaves a node unmeasured if it fails, since the survey says why.
func (m *Mover) sizes(ctx context.Context, c *cluster.State) ([]NodeStatus, error) {
	members, owned := c.Layout.Nodes(), c.Table.Owned()
	nodes := make([]NodeStatus, len(members))
	return nodes, calls.Parallel(members, func(i int, member sharding.Node) error {
		ctx, cancel := context.WithTimeout(ctx, calls.ShortTimeout)
		defer cancel()
		usage, err := m.measure(ctx, c, member, owned[member.ID], 0, true)
		nodes[i] = NodeStatus{Node: member, Slots: len(owned[member.ID]), Measured: err == nil}
		for _, slot := range usage.Slots {
			nodes[i].Rows += slot.Rows
			nodes[i].Bytes += slot.Bytes
		}
		return nil
	})
}

// Topology returns the cluster's document as it is now. It asks no node.
func (m *Mover) Topology(ctx context.Context) (topology.Document, error) {
	c, err := m.fleet.Load(ctx)
	if err != nil {
		return topology.Document{}, err
	}
	return c.Document, nil
}
