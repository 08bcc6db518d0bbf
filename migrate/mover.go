package migrate

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/topology"
)

// Config tunes a [Mover]. The zero value works.
type Config struct {
	// Concurrency is the most moves under way at once; 1 by default. A move
	// uses one connection to each of its two stores. Their edits of the topology
	// are saved together, so a plan of thousands of small moves wants dozens.
	Concurrency int
	// SlotsPerMove is the most slots that are copied, frozen and committed
	// together. The default is what the source's [Store] asks for, or 512.
	SlotsPerMove int
	// RowsPerSecond and BytesPerSecond limit the copying, verifying and purging
	// of all moves together; zero means no limit. Catching up is never limited.
	RowsPerSecond, BytesPerSecond float64
	// MaxSlowdown, if set, throttles that same work: the mover takes small steps,
	// and rests for longer while a node answers more than this many times as
	// slowly as before the run. It must be above 1; try 1.5.
	MaxSlowdown float64
	// MaxStandbyLag, if set, makes it wait while a standby is further behind.
	MaxStandbyLag time.Duration
	// MaxLag is the most changes that a move may have left to copy when it
	// starts its last round before the freeze; 256 by default.
	MaxLag int
	// CatchUpTimeout is how long a move may try to get within MaxLag. The
	// default is a minute plus twice the time that its copy took.
	CatchUpTimeout time.Duration
	// FreezeTimeout is how long a move may hold up requests to its slots before
	// it aborts; 2 seconds by default.
	FreezeTimeout time.Duration
	// StandbyTimeout is how long a move waits for standbys, before it freezes
	// and again before it purges; 30 seconds by default.
	StandbyTimeout time.Duration
	// CallTimeout is how long a store may take over one short call, or one step
	// of a purge; 10 seconds by default. A batch of a copy may take 30 times that.
	CallTimeout time.Duration
	// CompareKeys verifies each copy against a second reading of the source, key
	// by key. It is slower than comparing the copy with what was sent, and also
	// catches writes that bypassed the guard while the slots were copied.
	CompareKeys bool
	// Progress, if set, is called after each batch and each move, one call at a
	// time. It slows the copy, but never a frozen slot. It must not wait for
	// another call of this mover's; to end the run, cancel its context.
	Progress func(Progress)
	// Events, if set, hears of each step, in the same way.
	Events func(Event)
	// Logger, if set, is told of those events, and of what the mover could ignore.
	Logger *slog.Logger
	// Options are passed to [sharding.Unmarshal], to read a saved plan with a custom hash.
	Options []sharding.Option
}

func (c Config) validate() error {
	for _, field := range []struct {
		name  string
		value float64
	}{
		{"Concurrency", float64(c.Concurrency)},
		{"SlotsPerMove", float64(c.SlotsPerMove)},
		{"RowsPerSecond", c.RowsPerSecond},
		{"BytesPerSecond", c.BytesPerSecond},
		{"MaxLag", float64(c.MaxLag)},
		{"CatchUpTimeout", c.CatchUpTimeout.Seconds()},
		{"FreezeTimeout", c.FreezeTimeout.Seconds()},
		{"StandbyTimeout", c.StandbyTimeout.Seconds()},
		{"CallTimeout", c.CallTimeout.Seconds()},
		{"MaxStandbyLag", c.MaxStandbyLag.Seconds()},
	} {
		if !(field.value >= 0) { // NaN too
			return fmt.Errorf("%w config: %s is %v; it must be zero or more", ErrInvalid, field.name, field.value)
		}
	}
	if c.MaxSlowdown != 0 && !(c.MaxSlowdown > 1) {
		return fmt.Errorf("%w config: MaxSlowdown is %v; it must be zero or above 1", ErrInvalid, c.MaxSlowdown)
	}
	return nil
}

// A Mover carries out plans. It keeps no state that matters: any mover, in any
// process, can take over from any other. It is safe for concurrent use.
type Mover struct{ fleet *fleet.Fleet }

// NewMover returns a mover for the layout in topo. It calls open when it first
// needs a node, and again if the node's address changes. It never closes a store.
// Calls of open take turns, unless one takes over half a second.
func NewMover[S Store](topo topology.Store, open func(sharding.Node) (S, error), cfg Config) (*Mover, error) {
	if topo == nil || open == nil {
		return nil, fmt.Errorf("%w config: the topology store and open must not be nil", ErrInvalid)
	}
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg.Concurrency = cmp.Or(cfg.Concurrency, 1)
	cfg.MaxLag = cmp.Or(cfg.MaxLag, 256)
	cfg.FreezeTimeout = cmp.Or(cfg.FreezeTimeout, 2*time.Second)
	cfg.StandbyTimeout = cmp.Or(cfg.StandbyTimeout, 30*time.Second)
	cfg.CallTimeout = cmp.Or(cfg.CallTimeout, 10*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	return &Mover{fleet.New(topo, func(node sharding.Node) (Store, error) { return open(node) }, fleet.Config(cfg))}, nil
}
