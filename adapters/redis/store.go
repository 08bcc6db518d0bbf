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
	"strconv"
	"strings"
	"sync"

	goredis "github.com/redis/go-redis/v9"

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
	// Hooks are added to the store's connections, as for tracing or metrics.
	Hooks []goredis.Hook
}

// A Store is one database of one server. It is safe for concurrent use.
type Store struct {
	client   *goredis.Client
	offline  *goredis.Client // never connects; it lends each Tx its methods
	commands map[string]*goredis.CommandInfo
	scripts  sync.Map // the SHA-1 of an application's script, to its guarded script
}

var (
	_ migrate.Store     = (*Store)(nil)
	_ migrate.Guard[Tx] = (*Store)(nil)
)

// NewStore connects to a server and checks its settings. It writes nothing.
//
// Three options are overridden. MaxRetries is off, because a write whose reply
// was lost may have been applied; ContextTimeoutEnabled is on; and Protocol is 2.
func NewStore(ctx context.Context, options *goredis.Options, cfg Config) (*Store, error) {
	if options == nil || options.Addr == "" {
		return nil, fmt.Errorf("%w: no address", ErrSettings)
	}
	own := *options
	own.MaxRetries, own.ContextTimeoutEnabled, own.Protocol = -1, true, 2
	s := &Store{client: goredis.NewClient(&own), offline: newOfflineClient()}
	for _, hook := range cfg.Hooks {
		s.client.AddHook(hook)
	}
	if err := s.inspect(ctx, cfg); err != nil {
		return nil, errors.Join(fmt.Errorf("%w (server %s)", err, own.Addr), s.Close())
	}
	return s, nil
}

// Close closes the store's connections.
func (s *Store) Close() error {
	return errors.Join(s.client.Close(), s.offline.Close())
}

func (s *Store) inspect(ctx context.Context, cfg Config) error {
	info, err := s.client.InfoMap(ctx).Result()
	if err != nil {
		return failure(err)
	}
	if err := checkServer(info); err != nil {
		return err
	}
	if !cfg.SkipDurabilityCheck {
		if err := s.checkDurability(ctx); err != nil {
			return err
		}
	}
	switch saved, err := s.client.HGet(ctx, ownPrefix+"store", "format").Result(); {
	case errors.Is(err, goredis.Nil):
	case err != nil:
		return failure(err)
	case saved != format:
		return fmt.Errorf("%w: %s", ErrFormat, saved)
	}
	s.commands, err = s.client.Command(ctx).Result()
	return failure(err)
}

func checkServer(info map[string]map[string]string) error {
	version, policy := info["Server"]["redis_version"], info["Memory"]["maxmemory_policy"]
	major, _, _ := strings.Cut(version, ".")
	switch n, _ := strconv.Atoi(major); {
	case n < 7:
		return fmt.Errorf("%w: version %q is older than 7.0", ErrSettings, version)
	case info["Cluster"]["cluster_enabled"] == "1":
		return fmt.Errorf("%w: cluster-enabled is yes, and a cluster moves its own slots", ErrSettings)
	case info["Replication"]["role"] != "master":
		return fmt.Errorf("%w: the server is a replica", ErrSettings)
	case strings.HasPrefix(policy, "allkeys-"):
		return fmt.Errorf("%w: maxmemory-policy %s can evict a fence; use noeviction or a volatile policy", ErrSettings, policy)
	}
	return nil
}

func (s *Store) checkDurability(ctx context.Context) error {
	const advice = "or set Config.SkipDurabilityCheck"
	for _, want := range []struct{ name, value string }{
		{"appendonly", "yes"}, {"appendfsync", "always"}, {"no-appendfsync-on-rewrite", "no"},
	} {
		got, err := s.client.ConfigGet(ctx, want.name).Result()
		var refused goredis.Error
		switch {
		case errors.As(err, &refused):
			return fmt.Errorf("%w: cannot read %s (%w); allow CONFIG GET, %s", ErrSettings, want.name, err, advice)
		case err != nil:
			return failure(err)
		case got[want.name] != want.value:
			return fmt.Errorf("%w: %s is %q, so a crash can rewind a fence; make it %q, %s",
				ErrSettings, want.name, got[want.name], want.value, advice)
		}
	}
	return nil
}
