package sharding

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// SaltControllerConfig configures a [SaltController]. The zero value works.
type SaltControllerConfig struct {
	// SplitRate is the requests a second at which a key is split, and the most
	// that one salted key should carry. The default is 1,000.
	SplitRate float64
	// CoolRate is the rate below which a key is quiet: at most SplitRate, and
	// half of it by default.
	CoolRate float64
	// CoolDown is how long a key must stay quiet to be cooled, 5 minutes by default.
	CoolDown time.Duration
	// Settle is the wait between widening reads and widening writes, 30 seconds
	// by default. Every instance must load a saved table within it.
	Settle time.Duration
	// Loaded, if set, is asked once Settle is over whether every instance has loaded
	// that version of the table, or a later one. The split waits until it says yes.
	Loaded func(version uint64) bool
	// MaxWays caps the salted keys written for one key, 64 by default. The
	// number of nodes caps them too.
	MaxWays int
	// Now is the clock, time.Now by default.
	Now func() time.Time
}

// A SaltController prepares, splits and cools keys as their traffic changes.
// It manages every key of the table, and never retires one: only the
// application can fold the data. It is not safe for concurrent use.
//
// It splits any key that is reported hot, so let its [Detector] observe only
// keys that can be salted and whose readers all use the table.
//
// It keeps nothing but timers, so a restart only delays its next edit.
type SaltController struct {
	cfg    SaltControllerConfig
	save   func(ctx context.Context, from, to *Salts) error
	timers map[string]saltTimers
}

type saltTimers struct {
	quiet         bool
	quietSince    time.Time
	prepared      []uint32
	preparedSince time.Time
	preparedIn    uint64 // the table's version then
}

// NewSaltController returns a controller that stores each new table with save.
// Save must be durable, and must fail unless the stored table is still from.
func NewSaltController(cfg SaltControllerConfig, save func(ctx context.Context, from, to *Salts) error) (*SaltController, error) {
	cfg.SplitRate = cmp.Or(cfg.SplitRate, 1000)
	cfg.CoolRate = cmp.Or(cfg.CoolRate, cfg.SplitRate/2)
	cfg.CoolDown = cmp.Or(cfg.CoolDown, 5*time.Minute)
	cfg.Settle = cmp.Or(cfg.Settle, 30*time.Second)
	cfg.MaxWays = cmp.Or(cfg.MaxWays, 64)
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	if cfg.Loaded == nil {
		cfg.Loaded = func(uint64) bool { return true }
	}
	switch {
	case save == nil:
		return nil, fmt.Errorf("%w: save is nil", ErrInvalidOption)
	case !(cfg.SplitRate > 0) || math.IsInf(cfg.SplitRate, 1):
		return nil, fmt.Errorf("%w: SplitRate is %v, want a positive number", ErrInvalidOption, cfg.SplitRate)
	case !(cfg.CoolRate > 0 && cfg.CoolRate <= cfg.SplitRate):
		return nil, fmt.Errorf("%w: CoolRate is %v, want above 0 and at most SplitRate, %v", ErrInvalidOption, cfg.CoolRate, cfg.SplitRate)
	case cfg.CoolDown < 0:
		return nil, fmt.Errorf("%w: CoolDown is %v", ErrInvalidOption, cfg.CoolDown)
	case cfg.Settle < 0:
		return nil, fmt.Errorf("%w: Settle is %v", ErrInvalidOption, cfg.Settle)
	case cfg.MaxWays < 2 || cfg.MaxWays > maxSaltWays:
		return nil, fmt.Errorf("%w: MaxWays is %d, want 2 to %d", ErrInvalidOption, cfg.MaxWays, maxSaltWays)
	}
	return &SaltController{cfg: cfg, save: save}, nil
}

// Step makes the edits that report calls for, saves the result and only then
// returns it. Call it at least once in each half of the detector's window, with
// the stored table.
//
// The table returned is always the one to use, even with an error: it is salts
// if nothing changed or the save failed. A key that cannot be split is named in
// the error and does not hold up the others. A split key that has since been
// pinned is named too, and cooled, so that its writes go to its pin's node.
func (c *SaltController) Step(ctx context.Context, salts *Salts, layout Partitioner, report HotReport) (*Salts, error) {
	over := newSpreader(layout)
	// Nobody asked for these splits, so their salts must not be ones that a key which
	// was stored without the table could have, by chance or by guessing.
	over.offset = 1<<30 + rand.Uint32N(1<<31)
	switch {
	case salts == nil:
		return nil, fmt.Errorf("%w: salts is nil; start from NewSalts", ErrInvalidOption)
	case len(over.weights) == 0:
		return salts, errBlankLayout(ErrNoNodes)
	}
	rates := make(map[string]float64, len(report.Keys))
	keys := slices.Collect(salts.Keys())
	for _, hot := range report.Keys {
		rates[hot.Key] = hot.Rate
		if hot.Rate >= c.cfg.SplitRate && salts.keys[hot.Key] == nil {
			keys = append(keys, hot.Key)
		}
	}
	c.updateTimers(salts, rates)

	draft := salts.draft()
	var errs []error
	for _, key := range keys {
		errs = append(errs, c.edit(draft, key, rates[key], over))
	}
	if draft.version == salts.version {
		return salts, errors.Join(errs...)
	}
	next := draft.finished()
	if err := c.save(ctx, salts, next); err != nil {
		return salts, errors.Join(append(errs, fmt.Errorf("sharding: saving salts version %d: %w", next.version, err))...)
	}
	c.updateTimers(next, rates)
	return next, errors.Join(errs...)
}

// updateTimers takes a table that is already saved, so that Settle never starts
// before the fleet can load it.
func (c *SaltController) updateTimers(saved *Salts, rates map[string]float64) {
	now := c.cfg.Now()
	timers := make(map[string]saltTimers, len(saved.keys))
	for key, k := range saved.keys {
		t := c.timers[key]
		if quiet := rates[key] < c.cfg.CoolRate && !k.cooled(); quiet != t.quiet {
			t.quiet, t.quietSince = quiet, now
		}
		if !slices.Equal(t.prepared, k.Prepared) {
			t.prepared, t.preparedSince, t.preparedIn = k.Prepared, now, saved.version
		}
		timers[key] = t
	}
	c.timers = timers
}

// edit makes the change that key needs, if any.
func (c *SaltController) edit(draft *Salts, key string, rate float64, over *spreader) error {
	old, t, now := draft.history(key), c.timers[key], c.cfg.Now()
	if err := over.checkUnpinned(key); err != nil && !old.cooled() {
		return cmp.Or(draft.cool(key), fmt.Errorf("%w, so it is cooled: fold and retire it", err))
	}
	switch {
	case t.quiet && now.Sub(t.quietSince) >= c.cfg.CoolDown:
		return draft.cool(key)
	case len(t.prepared) > 0 && now.Sub(t.preparedSince) >= c.cfg.Settle && c.cfg.Loaded(t.preparedIn):
		return draft.split(key, len(t.prepared), over)
	case len(t.prepared) > 0 || rate < c.cfg.SplitRate:
		return nil
	}

	nodes := len(over.weights)
	if most := max(2, min(c.cfg.MaxWays, nodes)); len(old.Write) < most && rate >= c.cfg.SplitRate*float64(len(old.Write)) {
		// Room for the rate to double keeps splits rare.
		ways := min(math.Ceil(2*rate/c.cfg.SplitRate), float64(most))
		return draft.prepare(key, int(ways), over)
	}

	// A rebalance may have brought salted keys together on one node.
	reached := over.nodesReached(key, old.Write)
	if reached >= min(len(old.Write), nodes) {
		return nil
	}
	salts, err := over.chooseSalts(key, len(old.Write), old.readable())
	if err != nil || over.nodesReached(key, salts) <= reached {
		return err
	}
	return draft.set(key, old.moveTo(old.Write, salts))
}
