// Package hotkeys spreads a service's hot keys over its nodes, with no operator.
//
// Each instance calls [Join] and tells its [Fleet] of the keys that it serves. The
// instances share what they see, one of them runs a [sharding.SaltController], and
// all follow the table that it publishes in the topology. [Copies] reads a value
// through that table.
package hotkeys

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/topology"
)

var (
	// ErrInvalid means that a configuration, or what the instances share, cannot be used.
	ErrInvalid = errors.New("hotkeys: invalid")
	// ErrStale means that an instance has been cut off from the topology for so long
	// that a key may have been split without its knowing.
	ErrStale = errors.New("hotkeys: the table of salts may be out of date")
)

// Config adjusts a [Fleet]. The zero value works, and all instances should have the same.
type Config struct {
	// Detector finds this instance's hot keys. They are shared four times in its Window.
	Detector sharding.DetectorConfig
	// Controller decides, by the rates of the whole fleet. Its Loaded is the fleet's to set.
	Controller sharding.SaltControllerConfig
	// Retire reports whether a key's salted keys hold nothing that is needed, as is so
	// of [Copies]. It is asked once a key has been cooled for Controller.Settle, and
	// the key then leaves the table. If it is nil, cooled keys stay.
	Retire func(key string) bool
	// OnError hears of failures that the fleet works around or tries again. It may be
	// called from any goroutine.
	OnError func(error)
}

// A Fleet is one instance's part in spreading hot keys. It is safe for concurrent use.
type Fleet struct {
	cfg      Config
	id       string
	store    topology.Store
	notes    topology.Notes
	detector *sharding.Detector
	follower *topology.Follower[struct{}]
	close    func()

	currentUntil atomic.Pointer[time.Time]
	unchecked    atomic.Bool   // Salts has been called
	changed      chan struct{} // this instance's entry among the readers is out of date
	registered   reader        // that entry; only register uses it
}

// Join starts this instance's part, which lasts until [Fleet.Close]; ctx bounds only
// the call. The store must have a document, and keep [topology.Notes].
func Join(ctx context.Context, store topology.Store, cfg Config) (_ *Fleet, err error) {
	host, _ := os.Hostname() // only for people to read
	f := &Fleet{cfg: cfg.withDefaults(), id: host + "/" + rand.Text()[:12], store: store, changed: make(chan struct{}, 1)}
	if f.notes, err = notesOf(store); err != nil {
		return nil, err
	}
	if f.detector, err = sharding.NewDetector(cfg.Detector); err != nil {
		return nil, err
	}
	if _, err := newLeader(f); err != nil { // refuses a bad Controller now, and not at a takeover
		return nil, err
	}
	if f.follower, err = topology.NewFollower(ctx, store, topology.FollowerConfig[struct{}]{
		Open:     func(sharding.Node) (struct{}, error) { return struct{}{}, nil },
		OnError:  f.cfg.OnError,
		OnChange: func(topology.Document) { f.noteChange() },
	}); err != nil {
		return nil, err
	}
	// A leader that has missed this instance saved its table before the second load.
	if err = f.register(ctx); err == nil {
		err = f.refresh(ctx)
	}
	if err != nil {
		f.follower.Close()
		f.unregister()
		return nil, fmt.Errorf("hotkeys: joining: %w", err)
	}
	f.start(context.WithoutCancel(ctx))
	return f, nil
}

func (c Config) withDefaults() Config {
	c.Detector.Window = cmp.Or(c.Detector.Window, 10*time.Second)
	c.Controller.Settle = cmp.Or(c.Controller.Settle, 30*time.Second)
	if c.Controller.Now == nil {
		c.Controller.Now = time.Now
	}
	if c.OnError == nil {
		c.OnError = func(error) {}
	}
	return c
}

func (f *Fleet) start(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, loop := range []func(context.Context){f.shareReports, f.keepCurrent, f.keepRegistered} {
		running.Add(1)
		go func() {
			defer running.Done()
			loop(ctx)
		}()
	}
	f.close = sync.OnceFunc(func() {
		stop()
		running.Wait()
		f.follower.Close()
		f.unregister()
	})
}

// Observe counts a request. Give it the application's key, and only one that may be
// salted: every reader and writer of that key must go by the fleet's table.
func (f *Fleet) Observe(key string) { f.detector.Observe(key) }

// Close ends this instance's part, so call it after the last request. If this
// instance ran the controller, another takes over.
func (f *Fleet) Close() { f.close() }

// round returns a quarter of the window, roughly: instances that started together
// should not swap together.
func (f *Fleet) round() time.Duration {
	eighth := f.cfg.Detector.Window / 8
	return eighth + retry.Jitter(eighth)
}

// attempt runs one step of a background loop, and reports whether it succeeded.
func (f *Fleet) attempt(ctx context.Context, what string, step func(context.Context) error) bool {
	limited, cancel := context.WithTimeout(ctx, max(f.cfg.Detector.Window, storeWait))
	defer cancel()
	err := step(limited)
	if err != nil && ctx.Err() == nil {
		f.cfg.OnError(fmt.Errorf("hotkeys: %s: %w", what, err))
	}
	return err == nil
}

func (f *Fleet) shareReports(ctx context.Context) {
	r := &reporter{notes: f.notes, self: f.id}
	var l *leader
	step := func(ctx context.Context) error {
		merged, leads, err := r.share(ctx, f.detector.Report())
		if err != nil {
			return err
		}
		if !leads {
			l = nil // its timers would miss what the next leader does
			return nil
		}
		if l == nil {
			if l, err = newLeader(f); err != nil {
				return err
			}
		}
		return l.step(ctx, f.follower.Snapshot().Document, merged)
	}
	for retry.Sleep(ctx, f.round()) == nil {
		f.attempt(ctx, "spreading keys", step)
	}
}
