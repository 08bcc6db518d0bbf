// Package heartbeat keeps movers out of each other's way.
//
// A mover shows that it is alive by swapping a note in the topology store. Others
// watch the note's version, so no two clocks are compared. No data's safety rests on it.
package heartbeat

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/internal/progress"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

const (
	heartbeatNote = "mover"
	beatInterval  = 500 * time.Millisecond
	deadAfter     = 5 * time.Second
)

// A Beat is what a mover last said of itself. It is saved as JSON. Its readers ignore fields that they do not know.
type Beat struct {
	ID        string                `json:"id"`
	Host      string                `json:"host"`
	PID       int                   `json:"pid"`
	At        time.Time             `json:"at"`
	Exclusive bool                  `json:"exclusive,omitempty"`
	Stop      bool                  `json:"stop,omitempty"` // set by another process
	Ended     bool                  `json:"ended,omitempty"`
	Progress  protocol.Progress     `json:"progress"`
	Moves     []protocol.MoveStatus `json:"moves,omitempty"`
}

// Absent reports whether no mover has begun, or the last has ended in good order.
func (h Beat) Absent() bool { return h.ID == "" || h.Ended }

// Reached reports whether the mover had a move at the given step.
func (h Beat) Reached(id cluster.MoveID, step protocol.Step) bool {
	return !h.Absent() && slices.ContainsFunc(h.Moves, func(m protocol.MoveStatus) bool {
		return (cluster.MoveID{Epoch: m.Epoch, Source: m.From}) == id && m.Step == step
	})
}

func (h Beat) busy() error {
	return fmt.Errorf("%w: process %d on %q; wait for it, or stop it", protocol.ErrBusy, h.PID, h.Host)
}

// Read returns the zero value if there has been no mover.
func Read(ctx context.Context, fl *fleet.Fleet) (h Beat, version uint64, err error) {
	version, err = fl.ReadNote(ctx, heartbeatNote, &h)
	return h, version, err
}

// Await reports whether the heartbeat changes within patience. It returns at once if there is no mover.
func Await(ctx context.Context, fl *fleet.Fleet, patience time.Duration) (h Beat, version uint64, alive bool, err error) {
	deadline := time.Now().Add(patience)
	h, first, err := Read(ctx, fl)
	for version = first; err == nil && !h.Absent() && version == first && time.Now().Before(deadline); {
		if err = retry.Sleep(ctx, beatInterval/5); err == nil {
			h, version, err = Read(ctx, fl)
		}
	}
	return h, version, version != first && !h.Absent(), err
}

// A Mode says what a job does about another mover.
type Mode int

// The modes.
const (
	TakeOver  Mode = iota // displace it, unless it is exclusive
	GiveWay               // fail with ErrBusy if it is alive
	Exclusive             // do the same, and let no mover take over
)

// Hold runs job while it keeps a heartbeat, and cancels it if it is stopped or displaced. meter may be nil.
func Hold(ctx context.Context, fl *fleet.Fleet, mode Mode, meter *progress.Meter, job func(context.Context) error) error {
	if _, ok := fl.Topology.(topology.Notes); !ok {
		if err := requireIdle(ctx, fl, mode); err != nil {
			return err
		}
		return job(ctx)
	}
	host, _ := os.Hostname() // it is only shown
	p := &beater{fleet: fl, meter: meter, mode: mode, own: Beat{ID: rand.Text(), Host: host, PID: os.Getpid(), Exclusive: mode == Exclusive}}
	if err := p.claim(ctx); errors.Is(err, protocol.ErrBusy) || err != nil && mode != TakeOver {
		return err
	} else if err != nil {
		fl.Config.Logger.Warn("running with no heartbeat", "error", err)
	}

	jobCtx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	beating, stop := context.WithCancel(context.WithoutCancel(ctx)) // it covers the tidying up too
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		p.run(beating, interrupt)
	}()
	defer func() {
		stop()
		<-stopped
	}()
	evictExclusive(jobCtx, fl, p.displaced)
	err := job(jobCtx)
	if cause := context.Cause(jobCtx); err != nil && ctx.Err() == nil && cause != nil {
		return fmt.Errorf("%w: %w", cause, err)
	}
	return err
}

// requireIdle stands in for a heartbeat where the topology store keeps no notes: any
// move under way counts as a live mover's.
func requireIdle(ctx context.Context, fl *fleet.Fleet, mode Mode) error {
	if mode != GiveWay {
		return nil
	}
	c, err := fl.Load(ctx)
	if err == nil && c.Busy() {
		return errUnknownMover
	}
	return err
}

var errUnknownMover = fmt.Errorf("%w: a move is under way, and its mover gives no sign of life or death; if it is dead, recover first", protocol.ErrBusy)

// A beater keeps one mover's heartbeat.
type beater struct {
	fleet     *fleet.Fleet
	meter     *progress.Meter
	mode      Mode
	own       Beat
	displaced Beat   // the one that own replaced
	version   uint64 // of the note, as last seen
}

func (p *beater) claim(ctx context.Context) error {
	for {
		h, version, err := Read(ctx, p.fleet)
		var alive bool
		if err == nil && (p.mode != TakeOver || h.Exclusive) {
			h, version, alive, err = Await(ctx, p.fleet, deadAfter)
		}
		switch {
		case err != nil:
			return err
		case alive:
			return h.busy()
		}
		p.version = version
		if err := p.swap(ctx); !errors.Is(err, topology.ErrConflict) {
			p.displaced = h
			return err
		}
	}
}

func (p *beater) swap(ctx context.Context) error {
	p.own.At = time.Now()
	if p.meter != nil {
		p.own.Progress, p.own.Moves = p.meter.Snapshot()
	}
	err := p.fleet.SwapNote(ctx, heartbeatNote, p.version, p.own)
	if err == nil {
		p.version++
	}
	return err
}

func (p *beater) run(ctx context.Context, interrupt context.CancelCauseFunc) {
	// A swap that is cut short could land after the last one.
	lasting := context.WithoutCancel(ctx)
	for !p.own.Ended {
		p.own.Ended = retry.Sleep(ctx, beatInterval) != nil
		if err := calls.Within(lasting, calls.ShortTimeout, func(ctx context.Context) error { return p.renew(ctx, interrupt) }); err != nil {
			p.fleet.Config.Logger.Warn("missed a heartbeat", "error", err)
		}
	}
}

func (p *beater) renew(ctx context.Context, interrupt context.CancelCauseFunc) error {
	if p.version > 0 {
		if err := p.swap(ctx); !errors.Is(err, topology.ErrConflict) {
			return err
		}
	}
	h, version, err := Read(ctx, p.fleet)
	switch {
	case err != nil:
		return err
	case h.ID == p.own.ID && (h.Stop || h.Ended):
		p.own.Stop = true
		interrupt(protocol.ErrStopped)
	case h.ID != p.own.ID && (h.Exclusive && !h.Ended || p.mode != TakeOver):
		interrupt(fmt.Errorf("%w: process %d on %q has taken over", protocol.ErrAborted, h.PID, h.Host))
		return nil
	case h.ID != p.own.ID && !h.Absent():
		return nil
	}
	p.version = version
	return p.swap(ctx)
}

// Stop asks the live mover, if there is one, to end its run, waits until it has ended
// or fallen silent, and then calls cleanUp.
func Stop(ctx context.Context, fl *fleet.Fleet, cleanUp func(context.Context) error) error {
	for {
		h, version, err := Read(ctx, fl)
		if err == nil && !h.Absent() && !h.Stop {
			h.Stop = true
			if err = fl.SwapNote(ctx, heartbeatNote, version, h); errors.Is(err, topology.ErrConflict) {
				continue
			}
		}
		if err != nil {
			return err
		}
		h, version, alive, err := Await(ctx, fl, deadAfter)
		if err != nil {
			return err
		}
		if !alive {
			evictExclusive(ctx, fl, h)
			return errors.Join(cleanUp(ctx), markEnded(ctx, fl, h, version))
		}
	}
}

// markEnded marks a dead mover's heartbeat as ended, unless another has replaced it.
func markEnded(ctx context.Context, fl *fleet.Fleet, h Beat, version uint64) error {
	if h.Absent() {
		return nil
	}
	h.Ended = true
	if err := fl.SwapNote(ctx, heartbeatNote, version, h); !errors.Is(err, topology.ErrConflict) {
		return err
	}
	return nil
}

// evictExclusive frees the locks of a migration or the like whose process has fallen silent.
// A node that fails is only logged, since the work that follows must be able to do without it.
func evictExclusive(ctx context.Context, fl *fleet.Fleet, silent Beat) {
	if silent.Absent() || !silent.Exclusive {
		return
	}
	fl.Config.Logger.Warn("ending the work of a process that is dead or paused", "pid", silent.PID, "host", silent.Host)
	c, err := fl.Load(ctx)
	if err == nil {
		err = fl.OnEach(ctx, c.Layout.Nodes(), func(_ int, n *fleet.Node) error { return n.Evict(ctx, protocol.ExclusiveWork) })
	}
	if err != nil {
		fl.Config.Logger.Warn("could not end what that process left open", "error", err)
	}
}

// EndSilentWork ends exclusive work if its heart has stopped. It takes five seconds to be sure.
func EndSilentWork(ctx context.Context, fl *fleet.Fleet) error {
	if h, _, err := Read(ctx, fl); err != nil || !h.Exclusive {
		return err
	}
	h, version, alive, err := Await(ctx, fl, deadAfter)
	if err != nil || alive || !h.Exclusive {
		return err
	}
	evictExclusive(ctx, fl, h)
	return markEnded(ctx, fl, h, version)
}
