package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/planning"
)

const planNote = "plan"

// ErrNoPlan means that no plan has been saved with the cluster.
var ErrNoPlan = errors.New("migrate: no saved plan")

// savedPlan is frozen.
type savedPlan struct {
	Format int             `json:"format"`
	From   json.RawMessage `json:"from,omitempty"` // both are left out of a plan that could not be saved
	To     json.RawMessage `json:"to,omitempty"`
	Done   bool            `json:"done"`

	version uint64 // of the note, once it is saved
}

// savePlan lets anyone resume a run. The run itself can do without that.
func (m *Mover) savePlan(ctx context.Context, r planning.Plan) (saved savedPlan) {
	var fromErr, toErr error
	saved.Format = 1
	saved.From, fromErr = r.From.Layout().MarshalJSON()
	saved.To, toErr = r.To.Layout().MarshalJSON()
	save := func() error {
		version, err := m.fleet.ReadNote(ctx, planNote, new(struct{}))
		saved.version = version + 1
		if err != nil {
			return err
		}
		return m.fleet.SwapNote(ctx, planNote, version, saved)
	}
	err := errors.Join(fromErr, toErr)
	if err == nil {
		err = calls.Retry(ctx, save)
	}
	if err != nil {
		m.fleet.Config.Logger.Warn("the plan was not saved", "error", err)
		// It may have been too large. The plan before it must not pass for the last.
		if saved.From, saved.To = nil, nil; calls.Retry(ctx, save) != nil {
			saved.version = 0
		}
	}
	return saved
}

func (m *Mover) finishPlan(ctx context.Context, saved savedPlan) {
	if saved.Done = true; saved.version == 0 {
		return
	}
	if err := m.fleet.SwapNote(ctx, planNote, saved.version, saved); err != nil {
		m.fleet.Config.Logger.Warn("the plan was not marked as done", "error", err)
	}
}

// SavedPlan returns the plan of the last run that got past its checks, and
// whether that run finished. Its nodes have their present addresses. It fails
// with [ErrNoPlan] if there is none, as where the topology store keeps no notes,
// or if it is done and something else has moved keys since.
func (m *Mover) SavedPlan(ctx context.Context) (plan *sharding.Plan, done bool, err error) {
	from, to, _, done, err := m.loadPlan(ctx)
	if err != nil {
		return nil, false, err
	}
	plan, err = sharding.Diff(from.Layout(), to.Layout())
	return plan, done, err
}

// ReversePlan returns a plan from the present layout back to where the saved
// plan began, however far that got.
func (m *Mover) ReversePlan(ctx context.Context) (*sharding.Plan, error) {
	from, _, c, _, err := m.loadPlan(ctx)
	if err != nil {
		return nil, err
	}
	return sharding.Diff(c.Layout, from.Layout())
}

// Resume gives the saved plan to [Mover.TryRun], unless it is done.
func (m *Mover) Resume(ctx context.Context) error {
	from, to, _, done, err := m.loadPlan(ctx)
	if err != nil || done {
		return err
	}
	return m.TryRun(ctx, &sharding.Plan{From: from.Layout(), To: to.Layout()})
}

func (m *Mover) loadPlan(ctx context.Context) (from, to *keyspace.Table, c *cluster.State, done bool, err error) {
	var saved savedPlan
	if _, err = m.fleet.ReadNote(ctx, planNote, &saved); err == nil {
		c, err = m.fleet.Load(ctx)
	}
	switch {
	case err != nil:
	case saved.Format == 0:
		err = ErrNoPlan
	case saved.Format != 1:
		err = fmt.Errorf("%w saved plan: this release does not know its format, %d", ErrInvalid, saved.Format)
	case saved.From == nil:
		err = fmt.Errorf("%w: the last run could not save its own", ErrNoPlan)
	default:
		if from, err = m.loadEnd(saved.From, c); err == nil {
			to, err = m.loadEnd(saved.To, c)
		}
		if err == nil && saved.Done && (c.Busy() || !c.Table.SameOwners(to)) {
			err = fmt.Errorf("%w: keys have been moved since the last one ended", ErrNoPlan)
		}
	}
	return from, to, c, saved.Done, err
}

func (m *Mover) loadEnd(data []byte, c *cluster.State) (*keyspace.Table, error) {
	layout, err := sharding.Unmarshal(data, m.fleet.Config.Options...)
	if err != nil {
		return nil, fmt.Errorf("%w saved plan: %w", ErrInvalid, err)
	}
	t, err := cluster.TableOf(layout)
	if err != nil {
		return nil, err
	}
	nodes, present := layout.Nodes(), c.Table.Members()
	for i, member := range nodes {
		if now, ok := present[member.ID]; ok {
			nodes[i].Addr = now.Addr
		}
	}
	return t.WithNodes(nodes, t)
}
