package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/planning"
	"github.com/sharding/sharding/topology"
)

const planNote = "plan"

var (
	// ErrNoPlan means that no plan has been saved with the cluster.
	ErrNoPlan = errors.New("migrate: no saved plan")
	// ErrOldPlan means that the saved plan may not be the one that the caller would undo.
	ErrOldPlan = fmt.Errorf("%w that is recent", ErrNoPlan)
)

// recent is for how long a finished plan can be taken for the one that was just run.
const recent = time.Hour

// savedPlan is frozen, but for new fields, which readers ignore.
type savedPlan struct {
	Format int             `json:"format"`
	From   json.RawMessage `json:"from,omitempty"` // both are left out of a plan that could not be saved
	To     json.RawMessage `json:"to,omitempty"`
	Done   bool            `json:"done"`
	// Superseded says that the plan was done when another was attempted, which moved nothing.
	Superseded bool      `json:"superseded,omitempty"`
	Ended      time.Time `json:"ended,omitzero"`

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
	if saved.Done, saved.Ended = true, time.Now(); saved.version == 0 {
		return
	}
	if err := m.fleet.SwapNote(ctx, planNote, saved.version, saved); err != nil {
		m.fleet.Config.Logger.Warn("the plan was not marked as done", "error", err)
	}
}

// Supersede records that a plan is being attempted, so that if it fails before it is saved,
// [Mover.ReversePlan] does not undo the finished one before it. A run does this itself;
// call it ahead of your own preparations. plan may be nil, if it is yet to be made.
func (m *Mover) Supersede(ctx context.Context, plan *sharding.Plan) error {
	var last savedPlan
	version, err := m.fleet.ReadNote(ctx, planNote, &last)
	if err != nil || last.Format != 1 || !last.Done || last.Superseded {
		return err
	}
	if plan != nil && plan.To != nil {
		if from, err := sharding.Unmarshal(last.From, m.fleet.Config.Options...); err == nil && from.Fingerprint() == plan.To.Fingerprint() {
			return nil // going back may be tried again
		}
	}
	last.Superseded = true
	if err := m.fleet.SwapNote(ctx, planNote, version, last); !errors.Is(err, topology.ErrConflict) {
		return err
	}
	return nil
}

// SavedPlan returns the plan of the last run that got past its checks, and
// whether that run finished. Its nodes have their present addresses. It fails
// with [ErrNoPlan] if there is none, as where the topology store keeps no notes,
// or if it is done and something else has moved keys since.
func (m *Mover) SavedPlan(ctx context.Context) (plan *sharding.Plan, done bool, err error) {
	last, err := m.loadPlan(ctx)
	if err != nil {
		return nil, false, err
	}
	plan, err = sharding.Diff(last.from.Layout(), last.to.Layout())
	return plan, last.Done, err
}

// ReversePlan returns a plan from the present layout back to where the saved
// plan began, however far that got.
//
// It fails with [ErrOldPlan] if that plan finished over an hour ago, or another has been
// attempted since. To undo it all the same, make a plan to the From of [Mover.SavedPlan].
func (m *Mover) ReversePlan(ctx context.Context) (*sharding.Plan, error) {
	switch last, err := m.loadPlan(ctx); {
	case err != nil:
		return nil, err
	case last.Superseded:
		return nil, fmt.Errorf("%w: the last attempt moved nothing, and the plan before it had finished", ErrOldPlan)
	case !last.Ended.IsZero() && time.Since(last.Ended) > recent:
		return nil, fmt.Errorf("%w: the last one finished more than an hour ago", ErrOldPlan)
	default:
		return sharding.Diff(last.now.Layout, last.from.Layout())
	}
}

// Resume gives the saved plan to [Mover.TryRun], unless it is done.
func (m *Mover) Resume(ctx context.Context) error {
	last, err := m.loadPlan(ctx)
	if err != nil || last.Done {
		return err
	}
	return m.TryRun(ctx, &sharding.Plan{From: last.from.Layout(), To: last.to.Layout()})
}

// A loadedPlan is a saved plan's two ends, and the cluster as it is.
type loadedPlan struct {
	savedPlan
	from, to *keyspace.Table
	now      *cluster.State
}

func (m *Mover) loadPlan(ctx context.Context) (p loadedPlan, err error) {
	if _, err = m.fleet.ReadNote(ctx, planNote, &p.savedPlan); err == nil {
		p.now, err = m.fleet.Load(ctx)
	}
	switch {
	case err != nil:
	case p.Format == 0:
		err = ErrNoPlan
	case p.Format != 1:
		err = fmt.Errorf("%w saved plan: this release does not know its format, %d", ErrInvalid, p.Format)
	case p.From == nil:
		err = fmt.Errorf("%w: the last run could not save its own", ErrNoPlan)
	default:
		if p.from, err = m.loadEnd(p.From, p.now); err == nil {
			p.to, err = m.loadEnd(p.To, p.now)
		}
		if err == nil && p.Done && (p.now.Busy() || !p.now.Table.SameOwners(p.to)) {
			err = fmt.Errorf("%w: keys have been moved since the last one ended", ErrNoPlan)
		}
	}
	return p, err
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
