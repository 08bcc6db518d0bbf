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
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
)

// ErrInvalid means that a configuration, or what the instances share, cannot be used.
var ErrInvalid = errors.New("hotkeys: invalid")

// Config adjusts a [Fleet]. The zero value works, and all instances should have the same.
type Config struct {
	// Detector finds this instance's hot keys. They are shared four times in its Window.
	Detector sharding.DetectorConfig
	// Controller decides, by the rates of the whole fleet.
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
	detector *sharding.Detector
	follower *topology.Follower[struct{}]
	stop     context.CancelFunc
	stopped  chan struct{}
}

// Join starts this instance's part, which lasts until [Fleet.Close]; ctx bounds only
// the call. The store must have a document, and keep [topology.Notes].
func Join(ctx context.Context, store topology.Store, cfg Config) (*Fleet, error) {
	notes, ok := store.(topology.Notes)
	if !ok {
		return nil, fmt.Errorf("%w: a %T keeps no notes, in which to share reports", ErrInvalid, store)
	}
	if cfg.OnError == nil {
		cfg.OnError = func(error) {}
	}
	detector, err := sharding.NewDetector(cfg.Detector)
	if err != nil {
		return nil, err
	}
	if _, err := newLeader(store, cfg); err != nil { // refuses a bad Controller now, and not at a takeover
		return nil, err
	}
	follower, err := topology.NewFollower(ctx, store, topology.FollowerConfig[struct{}]{
		Open:    func(sharding.Node) (struct{}, error) { return struct{}{}, nil },
		OnError: cfg.OnError,
	})
	if err != nil {
		return nil, err
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	f := &Fleet{cfg: cfg, detector: detector, follower: follower, stop: stop, stopped: make(chan struct{})}
	go f.run(running, store, &sharer{notes: notes, self: rand.Text()[:12]})
	return f, nil
}

// Observe counts a request. Give it the application's key, and only one that may be
// salted: every reader and writer of that key must go by [Fleet.Salts].
func (f *Fleet) Observe(key string) { f.detector.Observe(key) }

// Salts returns the latest table. Call it anew for each request.
func (f *Fleet) Salts() *sharding.Salts { return f.follower.Snapshot().Document.Salts }

// Close ends this instance's part. If it ran the controller, another takes over.
func (f *Fleet) Close() {
	f.stop()
	<-f.stopped
	f.follower.Close()
}

func (f *Fleet) run(ctx context.Context, store topology.Store, s *sharer) {
	defer close(f.stopped)
	window := cmp.Or(f.cfg.Detector.Window, 10*time.Second)
	var l *leader
	round := func(ctx context.Context) error {
		merged, leads, err := s.share(ctx, f.detector.Report())
		if err != nil {
			return err
		}
		if !leads {
			l = nil // its timers would miss what the next leader does
			return nil
		}
		if l == nil {
			if l, err = newLeader(store, f.cfg); err != nil {
				return err
			}
		}
		return l.step(ctx, f.follower.Snapshot().Document, merged)
	}
	for sleep(ctx, jittered(window/4)) == nil {
		limited, cancel := context.WithTimeout(ctx, max(window, time.Second))
		if err := round(limited); err != nil && ctx.Err() == nil {
			f.cfg.OnError(fmt.Errorf("hotkeys: %w", err))
		}
		cancel()
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
