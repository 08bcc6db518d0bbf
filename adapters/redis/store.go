// Package redis moves slots between standalone Redis servers, version 7.0 or
// later, while they are in use. Keys of every type move, and keep their expiry.
//
// A [Store] serves both the [migrate.Mover] and the [migrate.Client], whose
// guarded calls get a [Tx] with go-redis's own commands. The store keeps its
// fences beside the data, in keys that start with "__sharding__:".
package redis

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"golang.org/x/sync/singleflight"

	"github.com/sharding/sharding/migrate"
)

var (
	// ErrSettings means that a server's version or settings could break a fence.
	ErrSettings = errors.New("redis: unsafe server settings")
	// ErrFormat means that a server holds fences that this release cannot read.
	ErrFormat = errors.New("redis: unknown fence format")
	// ErrUnsupported means that a command cannot be guarded, and was not sent.
	ErrUnsupported = errors.New("redis: command cannot be guarded")
)

// Config adjusts a [Store]. The zero Config works.
type Config struct {
	// SkipDurabilityCheck accepts a server that does not sync every write to
	// disk, or that forbids CONFIG GET. If such a server crashes it may come
	// back with an old fence, and serve a slot that it has given away.
	SkipDurabilityCheck bool
	// SkipACLCheck lets keys move though other users than the library's may write, or the
	// server hides its ACL. What they write to a key's old node is then lost.
	SkipACLCheck bool
	// Hooks are added to the store's connections, as for tracing or metrics.
	Hooks []goredis.Hook
	// Lazy leaves the server's check to the first call that reaches it, so that
	// an instance can start while a node is down. A store in an older format opens
	// only so, for [Store.Upgrade].
	Lazy bool
}

// A Store is one database of one server. It is safe for concurrent use.
type Store struct {
	client   *goredis.Client
	offline  *goredis.Client // never connects; it lends each Tx its methods
	durable  bool            // the server must sync every write
	skipACL  bool
	checking singleflight.Group
	checked  atomic.Pointer[commandTable] // nil until the server has passed its check
	scripts  sync.Map                     // the SHA-1 of an application's script, to its guarded script
	standbys sync.Map                     // the epoch of a move under way, to the addresses of the replicas at its start
	backlog  backlog

	options    goredis.Options // for a monitor's connection
	monitors   sync.Map        // by the epoch of a move out of here
	reconnects atomic.Int64    // how often one has had to be replaced
	largeGets  atomic.Bool     // the last GET had a large value
}

var _ interface {
	migrate.Store
	migrate.Guard[Tx]
	migrate.Versioned
	migrate.Stamper
	migrate.Replicated
	migrate.Patcher
	migrate.Cutter
	migrate.Inspector
	migrate.Measurer
} = (*Store)(nil)

// NewStore connects to a server and checks its settings, unless cfg.Lazy is
// set. It writes nothing.
//
// Four options are overridden. MaxRetries is off, because a write whose reply
// was lost may have been applied; ContextTimeoutEnabled is on; Protocol is 2; and
// maintenance notifications, which need protocol 3, are off.
func NewStore(ctx context.Context, options *goredis.Options, cfg Config) (*Store, error) {
	if options == nil || options.Addr == "" {
		return nil, fmt.Errorf("%w: no address", ErrSettings)
	}
	own := *options
	own.MaxRetries, own.ContextTimeoutEnabled, own.Protocol = -1, true, 2
	own.MaintNotificationsConfig = noMaintenance()
	s := &Store{options: own, client: goredis.NewClient(&own), offline: newOfflineClient(), durable: !cfg.SkipDurabilityCheck, skipACL: cfg.SkipACLCheck}
	for _, hook := range cfg.Hooks {
		s.client.AddHook(hook)
	}
	if cfg.Lazy {
		return s, nil
	}
	if _, err := s.check(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// noMaintenance also keeps go-redis from looking up the server's name as it makes
// a client, which would let a slow resolver hold up the opening of a lazy store.
func noMaintenance() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled, EndpointType: maintnotifications.EndpointTypeNone}
}

// Close closes the store's connections.
func (s *Store) Close() error {
	for epoch := range s.monitors.Range {
		s.stopMonitor(epoch.(uint64))
	}
	return errors.Join(s.client.Close(), s.offline.Close())
}

// checkTimeout bounds a lazy check, which outlives any one of the calls that share it.
const checkTimeout = 10 * time.Second

// commands returns the server's commands, once it has passed its check.
func (s *Store) commands(ctx context.Context) (commandTable, error) {
	if table := s.checked.Load(); table != nil {
		return *table, nil
	}
	select {
	case result := <-s.checking.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkTimeout)
		defer cancel()
		return s.check(ctx)
	}):
		return result.Val.(commandTable), result.Err
	case <-ctx.Done():
		return nil, fmt.Errorf("redis: %w", ctx.Err())
	}
}

func (s *Store) check(ctx context.Context) (table commandTable, err error) {
	if _, err = s.safeInfo(ctx); err == nil {
		err = s.checkFormat(ctx)
	}
	if err == nil {
		table, err = s.readCommands(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("%w (server %s)", err, s.client.Options().Addr)
	}
	s.checked.Store(&table)
	return table, nil
}

func (s *Store) checkFormat(ctx context.Context) error {
	saved, err := await(ctx, func() (string, error) { return s.client.HGet(ctx, ownPrefix+"store", "format").Result() })
	switch {
	case errors.Is(err, goredis.Nil): // it is new
		return nil
	case saved == "2" || err != nil:
		return err
	case saved == "1":
		return migrate.ErrNeedsUpgrade
	}
	return fmt.Errorf("%w: %s", ErrFormat, saved)
}

// Features implements [migrate.Versioned].
func (s *Store) Features(ctx context.Context) (migrate.Features, error) {
	return migrate.Features{Patches: true}, s.checkFormat(ctx)
}

// Upgrade implements [migrate.Versioned].
func (s *Store) Upgrade(ctx context.Context) error {
	_, err := s.safeInfo(ctx)
	if err == nil {
		_, err = await(ctx, func() (any, error) { return upgradeScript.Run(ctx, s.client, nil).Result() })
	}
	return err
}
