package topology

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/panics"
	"github.com/sharding/sharding/internal/retry"
)

const retryDelay = time.Second

// FollowerConfig configures a [Follower]. Only Open is required. The functions
// may be called from any goroutine, and must not call the follower's Refresh or
// Close.
type FollowerConfig[T any] struct {
	// Open returns the client for a node that has joined or changed its address.
	// It should not connect, or one node that is down keeps the others from use.
	Open func(sharding.Node) (T, error)
	// Discard closes a client that is no longer routed to.
	Discard func(T)
	// Grace is how long requests may go on using such a client before it is
	// discarded; 0 means 30 seconds.
	Grace time.Duration
	// OnError hears of failures in the background: a store that is unreachable,
	// a document that is invalid, a client that would not open.
	OnError func(error)
	// OnChange hears of each document once the follower routes by it, the first
	// included, one at a time and in order. The next waits for it to return.
	OnChange func(Document)
	// Logger, if set, is told of those changes and failures.
	Logger *slog.Logger
}

// A Snapshot is a document with the routes of its layout. It is shared, and
// must not be changed.
type Snapshot[T any] struct {
	Document Document
	Routes   *sharding.Routes[T]
}

// A Follower routes keys to clients of type T by the latest document in a
// store. It never goes back a version, and whatever fails, it keeps the last
// document for which it opened every client.
type Follower[T any] struct {
	store    Store
	cfg      FollowerConfig[T]
	snapshot atomic.Pointer[Snapshot[T]]

	mu     sync.Mutex // held to replace snapshot, or to close router
	router *sharding.Router[T]

	refreshes  sharedCall
	open       context.Context // ends with Close
	stop       context.CancelFunc
	closeOnce  sync.Once
	background sync.WaitGroup
}

// NewFollower loads the store's document, opens its clients and starts to
// watch for newer ones. ctx limits the first load alone; Close ends the watch.
func NewFollower[T any](ctx context.Context, store Store, cfg FollowerConfig[T]) (*Follower[T], error) {
	if store == nil || cfg.Open == nil {
		return nil, fmt.Errorf("%w config: a follower needs a store and Open", ErrInvalid)
	}
	if cfg.Grace < 0 {
		return nil, fmt.Errorf("%w config: Grace is %v", ErrInvalid, cfg.Grace)
	}
	cfg.Grace = cmp.Or(cfg.Grace, 30*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	doc, err := store.Load(ctx)
	if err != nil {
		return nil, err
	}
	f := &Follower[T]{store: store, cfg: cfg, refreshes: sharedCall{turn: semaphore.NewWeighted(1)}}
	if f.router, err = sharding.NewRouter(doc.Layout, f.openClient, f.discard); err != nil {
		return nil, routingError(doc, err)
	}
	f.publish(doc)
	f.open, f.stop = context.WithCancel(context.WithoutCancel(ctx))
	f.spawn(f.follow)
	return f, nil
}

// Route returns the client of the key's owner. It takes no lock.
func (f *Follower[T]) Route(key string) T {
	return f.snapshot.Load().Routes.Route(key)
}

// Snapshot returns the current document and routes, which belong together.
func (f *Follower[T]) Snapshot() *Snapshot[T] {
	return f.snapshot.Load()
}

// Refresh loads the document now. When it succeeds, the follower has every swap
// that ended before the call. Callers that arrive during one load share the
// next, so a crowd of them costs the store two loads.
func (f *Follower[T]) Refresh(ctx context.Context) error {
	return f.refreshes.do(ctx, func() error {
		if f.open.Err() != nil {
			return sharding.ErrClosed
		}
		held := f.Snapshot().Document.Version
		doc, err := f.store.Load(ctx)
		if err != nil {
			return err
		}
		if doc.Version < held {
			return fmt.Errorf("%w: the store has version %d, but had %d", ErrRewound, doc.Version, held)
		}
		return f.adopt(doc)
	})
}

// Close stops the watch and discards every client, without waiting out Grace.
// Afterwards, Refresh fails with [sharding.ErrClosed].
func (f *Follower[T]) Close() {
	f.closeOnce.Do(func() {
		f.stop()
		f.mu.Lock()
		f.router.Close()
		f.mu.Unlock()
		f.background.Wait()
	})
}

// follow starts the watch again when it ends, because a new watch begins with
// the current document, and so retries one that could not be adopted.
func (f *Follower[T]) follow() {
	for ended := f.open.Err(); ended == nil; ended = retry.Sleep(f.open, retryDelay) {
		if err := panics.Catch(f.watch); f.open.Err() == nil {
			f.report(err)
		}
	}
}

func (f *Follower[T]) watch() error {
	for doc, err := range f.store.Watch(f.open) {
		if err != nil {
			f.report(err)
		} else if err := f.adopt(doc); err != nil {
			return err
		}
	}
	return nil
}

// adopt routes by doc, if it is newer.
func (f *Follower[T]) adopt(doc Document) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open.Err() != nil {
		return sharding.ErrClosed
	}
	if doc.Version <= f.Snapshot().Document.Version {
		return nil
	}
	retired, err := f.router.Update(doc.Layout)
	if err != nil {
		return routingError(doc, err)
	}
	f.publish(doc)
	for _, client := range retired {
		f.spawn(func() {
			_ = retry.Sleep(f.open, f.cfg.Grace) // Close cuts it short
			f.discard(client)
		})
	}
	return nil
}

func (f *Follower[T]) publish(doc Document) {
	f.snapshot.Store(&Snapshot[T]{Document: doc.Clone(), Routes: f.router.Snapshot()})
	f.cfg.Logger.Debug("topology changed", "version", doc.Version, "moves", len(doc.Moves))
	if f.cfg.OnChange != nil {
		f.report(panics.Catch(func() error {
			f.cfg.OnChange(doc.Clone())
			return nil
		}))
	}
}

func (f *Follower[T]) spawn(job func()) {
	f.background.Add(1)
	go func() {
		defer f.background.Done()
		job()
	}()
}

func (f *Follower[T]) openClient(node sharding.Node) (client T, err error) {
	err = panics.Catch(func() error {
		client, err = f.cfg.Open(node)
		return err
	})
	return client, err
}

func (f *Follower[T]) discard(client T) {
	if f.cfg.Discard != nil {
		f.report(panics.Catch(func() error {
			f.cfg.Discard(client)
			return nil
		}))
	}
}

func (f *Follower[T]) report(err error) {
	if err == nil {
		return
	}
	f.cfg.Logger.Warn("following the topology failed", "error", err)
	if f.cfg.OnError != nil {
		f.cfg.OnError(err)
	}
}

func routingError(doc Document, err error) error {
	return fmt.Errorf("topology: cannot route by version %d: %w", doc.Version, err)
}
