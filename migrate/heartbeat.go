package migrate

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/sharding/sharding/topology"
)

// A mover shows that it is alive by swapping a note in the topology store.
// Others watch the note's version, so no two clocks are compared. It spares
// operators from treading on each other; no data's safety rests on it.
const (
	heartbeatNote = "mover"
	beatInterval  = 500 * time.Millisecond
	deadAfter     = 5 * time.Second
)

// A heartbeat is saved as JSON. Its readers ignore fields that they do not know.
type heartbeat struct {
	ID        string       `json:"id"`
	Host      string       `json:"host"`
	PID       int          `json:"pid"`
	At        time.Time    `json:"at"`
	Exclusive bool         `json:"exclusive,omitempty"`
	Stop      bool         `json:"stop,omitempty"` // set by another process
	Ended     bool         `json:"ended,omitempty"`
	Progress  Progress     `json:"progress"`
	Moves     []MoveStatus `json:"moves,omitempty"`
}

func (h heartbeat) vacant() bool { return h.ID == "" || h.Ended }

func (h heartbeat) at(id moveID, step Step) bool {
	return !h.vacant() && slices.ContainsFunc(h.Moves, func(m MoveStatus) bool { return m.id() == id && m.Step == step })
}

func (h heartbeat) busy() error {
	return fmt.Errorf("%w: process %d on %q; wait for it, or stop it", ErrBusy, h.PID, h.Host)
}

// readNote leaves value alone if there is no such note, or the store keeps none.
func readNote[T any](ctx context.Context, m *Mover, name string, value *T) (version uint64, err error) {
	notes, ok := m.topology.(topology.Notes)
	if !ok {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, m.cfg.CallTimeout)
	defer cancel()
	var data []byte
	err = retry(ctx, func() (err error) {
		data, version, err = notes.Note(ctx, name)
		return err
	})
	if err == nil && len(data) > 0 {
		err = json.Unmarshal(data, value)
	}
	if err != nil {
		return 0, fmt.Errorf("migrate: reading the note %q: %w", name, err)
	}
	return version, nil
}

func swapNote[T any](ctx context.Context, m *Mover, name string, version uint64, value T) error {
	notes, ok := m.topology.(topology.Notes)
	if !ok {
		return nil
	}
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, m.cfg.CallTimeout)
	defer cancel()
	return notes.SwapNote(ctx, name, version, data)
}

func (m *Mover) readHeartbeat(ctx context.Context) (h heartbeat, version uint64, err error) {
	version, err = readNote(ctx, m, heartbeatNote, &h)
	return h, version, err
}

// listen waits for the heartbeat to change, unless there is no mover.
func (m *Mover) listen(ctx context.Context, patience time.Duration) (h heartbeat, version uint64, alive bool, err error) {
	deadline := time.Now().Add(patience)
	h, first, err := m.readHeartbeat(ctx)
	for version = first; err == nil && !h.vacant() && version == first && time.Now().Before(deadline); {
		if err = sleep(ctx, beatInterval/5); err == nil {
			h, version, err = m.readHeartbeat(ctx)
		}
	}
	return h, version, version != first && !h.vacant(), err
}

// A manner is how a mover treats others.
type manner int

const (
	takeOver manner = iota // from any that does not keep it out
	giveWay                // to any that is alive
	keepOut                // and give way too
)

// holding runs job with a heartbeat. meter may be nil.
func (m *Mover) holding(ctx context.Context, manner manner, meter *meter, job func(context.Context) error) error {
	if _, ok := m.topology.(topology.Notes); !ok {
		if err := m.requireIdle(ctx, manner); err != nil {
			return err
		}
		return job(ctx)
	}
	host, _ := os.Hostname() // it is only shown
	p := &pulse{mover: m, meter: meter, manner: manner, own: heartbeat{ID: rand.Text(), Host: host, PID: os.Getpid(), Exclusive: manner == keepOut}}
	if err := p.claim(ctx); errors.Is(err, ErrBusy) || err != nil && manner != takeOver {
		return err
	} else if err != nil {
		m.cfg.Logger.Warn("running with no heartbeat", "error", err)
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
	err := job(jobCtx)
	if cause := context.Cause(jobCtx); err != nil && ctx.Err() == nil && cause != nil {
		return fmt.Errorf("%w: %w", cause, err)
	}
	return err
}

// requireIdle does what it can where there are no heartbeats.
func (m *Mover) requireIdle(ctx context.Context, manner manner) error {
	if manner != giveWay {
		return nil
	}
	c, err := m.load(ctx)
	if err == nil && c.busy() {
		return errUnknownMover
	}
	return err
}

var errUnknownMover = fmt.Errorf("%w: a move is under way, and its mover gives no sign of life or death; if it is dead, recover first", ErrBusy)

// A pulse keeps one mover's heartbeat.
type pulse struct {
	mover   *Mover
	meter   *meter
	manner  manner
	own     heartbeat
	version uint64 // of the note, as last seen
}

func (p *pulse) claim(ctx context.Context) error {
	for {
		h, version, err := p.mover.readHeartbeat(ctx)
		var alive bool
		if err == nil && (p.manner != takeOver || h.Exclusive) {
			h, version, alive, err = p.mover.listen(ctx, deadAfter)
		}
		switch {
		case err != nil:
			return err
		case alive:
			return h.busy()
		}
		p.version = version
		if err := p.swap(ctx); !errors.Is(err, topology.ErrConflict) {
			return err
		}
	}
}

func (p *pulse) swap(ctx context.Context) error {
	p.own.At = time.Now()
	if p.meter != nil {
		p.own.Progress, p.own.Moves = p.meter.snapshot()
	}
	err := swapNote(ctx, p.mover, heartbeatNote, p.version, p.own)
	if err == nil {
		p.version++
	}
	return err
}

func (p *pulse) run(ctx context.Context, interrupt context.CancelCauseFunc) {
	// A swap that is cut short could land after the last one.
	lasting := context.WithoutCancel(ctx)
	for !p.own.Ended {
		p.own.Ended = sleep(ctx, beatInterval) != nil
		if err := within(lasting, glance, func(ctx context.Context) error { return p.beat(ctx, interrupt) }); err != nil {
			p.mover.cfg.Logger.Warn("missed a heartbeat", "error", err)
		}
	}
}

func (p *pulse) beat(ctx context.Context, interrupt context.CancelCauseFunc) error {
	if p.version > 0 {
		if err := p.swap(ctx); !errors.Is(err, topology.ErrConflict) {
			return err
		}
	}
	h, version, err := p.mover.readHeartbeat(ctx)
	switch {
	case err != nil:
		return err
	case h.ID == p.own.ID && h.Stop:
		p.own.Stop = true
		interrupt(ErrStopped)
	case h.ID != p.own.ID && (h.Exclusive && !h.Ended || p.manner != takeOver):
		interrupt(fmt.Errorf("%w: process %d on %q has taken over", ErrAborted, h.PID, h.Host))
		return nil
	case h.ID != p.own.ID && !h.vacant():
		return nil
	}
	p.version = version
	return p.swap(ctx)
}

// Stop ends the run of a mover in any process, which fails with [ErrStopped],
// and waits for it. It then recovers, in case the mover was dead. What was
// committed stays so, and [Mover.Resume] takes up the rest.
func (m *Mover) Stop(ctx context.Context) error {
	for {
		h, version, err := m.readHeartbeat(ctx)
		if err == nil && !h.vacant() && !h.Stop {
			h.Stop = true
			if err = swapNote(ctx, m, heartbeatNote, version, h); errors.Is(err, topology.ErrConflict) {
				continue
			}
		}
		if err != nil {
			return err
		}
		h, version, alive, err := m.listen(ctx, deadAfter)
		if err != nil {
			return err
		}
		if !alive {
			return errors.Join(m.Recover(ctx), m.bury(ctx, h, version))
		}
	}
}

// bury marks a dead mover's heartbeat as ended, unless another has replaced it.
func (m *Mover) bury(ctx context.Context, h heartbeat, version uint64) error {
	if h.vacant() {
		return nil
	}
	h.Ended = true
	if err := swapNote(ctx, m, heartbeatNote, version, h); !errors.Is(err, topology.ErrConflict) {
		return err
	}
	return nil
}
