package migrate

import (
	"context"
	"slices"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
)

// Status is a cluster at a glance.
type Status struct {
	Version uint64 // of the topology
	Format  int    // of the topology
	Nodes   []NodeStatus
	Moves   []MoveStatus // under way, or a cut
	Mover   *MoverStatus // nil if none is at work, or has died at it
	// Unfinished is set if the saved plan has more to do.
	Unfinished bool
	// Problems are those of [Mover.Check] that show in the fences and the mover.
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

// MoveStatus is one move's part of a [Status]. Its Step and what follows are as
// of its mover's last heartbeat, and zero without one.
type MoveStatus struct {
	Epoch  uint64         `json:"epoch"`
	From   string         `json:"from"` // a cut has no nodes, slots or phase
	To     string         `json:"to"`
	Slots  int            `json:"slots"`
	Phase  topology.Phase `json:"phase"`
	Step   Step           `json:"step"`
	Rows   int64          `json:"rows"` // sent so far
	Bytes  int64          `json:"bytes"`
	Lag    time.Duration  `json:"lag"`    // what the last round of catching up took
	Frozen time.Duration  `json:"frozen"` // how long requests to its slots have been waiting
}

// MoverStatus is the mover's part of a [Status].
type MoverStatus struct {
	Host     string
	PID      int
	LastSeen time.Time // by its own clock
	Alive    bool      // its heart beat while it was watched, for two seconds
	Progress Progress
}

// Status asks every node and watches the mover, all at once, for two seconds at most.
func (m *Mover) Status(ctx context.Context) (Status, error) {
	c, err := m.load(ctx)
	if err != nil {
		return Status{}, err
	}
	var s *survey
	var h heartbeat
	var alive bool
	var plan struct{ Done bool }
	var planned uint64
	var nodes []NodeStatus
	err = independently([]func() error{
		func() (err error) { s, err = m.survey(ctx, c, c.Layout.Nodes(), glance); return err },
		func() (err error) { h, _, alive, err = m.listen(ctx, glance); return err },
		func() (err error) { planned, err = readNote(ctx, m, planNote, &plan); return err },
		func() (err error) { nodes, err = m.sizes(ctx, c); return err },
	}, func(_ int, ask func() error) error { return ask() })
	if err != nil {
		return Status{}, err
	}
	now, err := m.load(ctx)
	if err == nil && planned > 0 && !plan.Done { // its mover may have finished while it was watched
		_, err = readNote(ctx, m, planNote, &plan)
	}
	if err != nil {
		return Status{}, err
	}

	status := Status{Version: now.Version, Format: format, Nodes: nodes, Mover: moverStatus(h, alive), Unfinished: planned > 0 && !plan.Done}
	status.Problems = append(s.problems(), stuck(c, now, status.Mover)...)
	for i, member := range nodes {
		nodes[i].Reachable = !slices.ContainsFunc(status.Problems, func(p Problem) bool { return p.Kind == KindUnreachable && p.Node == member.ID })
	}
	if status.Unfinished && status.Mover != nil && !alive && !now.busy() {
		status.Problems = append(status.Problems, Problem{Kind: KindStuck, Detail: "the mover died before the end of its plan", Cure: "resume the plan, or stop it", Remedy: RemedyResume})
	}
	status.Moves = moveStatuses(now, s, h, alive)
	return status, nil
}

func moverStatus(h heartbeat, alive bool) *MoverStatus {
	if h.vacant() {
		return nil
	}
	return &MoverStatus{Host: h.Host, PID: h.PID, LastSeen: h.At, Alive: alive, Progress: h.Progress}
}

func (m *Mover) watchMover(ctx context.Context, patience time.Duration) (*MoverStatus, error) {
	h, _, alive, err := m.listen(ctx, patience)
	return moverStatus(h, alive), err
}

func moveStatuses(c *cluster, s *survey, h heartbeat, alive bool) (statuses []MoveStatus) {
	moves := c.Moves
	if cut := c.cut(); cut != nil {
		moves = []topology.Move{{Epoch: cut.Epoch}}
	}
	for _, move := range moves {
		var status MoveStatus
		if i := slices.IndexFunc(h.Moves, func(m MoveStatus) bool { return m.id() == idOf(move) }); i >= 0 {
			status = h.Moves[i]
		}
		status.Epoch, status.From, status.To, status.Slots, status.Phase = move.Epoch, move.From, move.To, len(move.Slots), move.Phase
		switch {
		case move.Phase == "":
			status.Step = StepCutting
		case !alive && s.holdsUp(move):
			// It froze after the last heartbeat, if that does not say so.
			if status.Step = StepFreezing; !h.vacant() {
				status.Frozen += max(time.Since(h.At), 0)
			}
		case !alive && status.Step == StepFreezing: // it died before the fence was set
			status.Step, status.Frozen = StepCatchingUp, 0
		}
		statuses = append(statuses, status)
	}
	return statuses
}

// holdsUp reports whether the owner of a move's slots was seen to refuse them.
func (s *survey) holdsUp(move topology.Move) bool {
	owner, _ := sides(move)
	return slices.ContainsFunc(s.sights, func(v sight) bool {
		return v.id == owner && v.err == nil && !v.fences.at(move.Slots[0]).State.Admits()
	})
}

// sizes leaves a node unmeasured if it fails, since the survey says why.
func (m *Mover) sizes(ctx context.Context, c *cluster) ([]NodeStatus, error) {
	members, owned := c.Layout.Nodes(), c.table.Owned()
	nodes := make([]NodeStatus, len(members))
	return nodes, independently(members, func(i int, member sharding.Node) error {
		ctx, cancel := context.WithTimeout(ctx, glance)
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
