package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/cache"
	"github.com/sharding/sharding/internal/serveraddr"
)

// CacheConfig adjusts [NewCache]. The zero CacheConfig works.
type CacheConfig struct {
	cache.Config
	// Options, if set, has the password, the TLS settings and so on for every
	// node. Its Addr and its retries are not used. A timeout that is zero is
	// half a second, and a node that exceeds one is taken to be down.
	Options *goredis.Options
	// Hooks are added to the cache's connections, as for tracing or metrics.
	Hooks []goredis.Hook
}

// NewCache returns a cache over standalone Redis servers, with any eviction
// policy and with or without persistence. A node's Addr, or else its ID, is a
// host:port or the path of a Unix socket. See [cache.New].
func NewCache(nodes []sharding.Node, cfg CacheConfig) (*cache.Cache, error) {
	options := *cmp.Or(cfg.Options, new(goredis.Options))
	for _, timeout := range []*time.Duration{&options.DialTimeout, &options.ReadTimeout, &options.WriteTimeout} {
		if *timeout < 0 {
			return nil, fmt.Errorf("%w: a cache cannot do without timeouts", cache.ErrInvalid)
		}
		*timeout = cmp.Or(*timeout, 500*time.Millisecond)
	}
	// A write that is sent twice may arrive after a later one.
	options.MaxRetries, options.DialerRetries, options.DialerRetryTimeout = -1, 1, time.Nanosecond
	options.ContextTimeoutEnabled, options.MaintNotificationsConfig = true, noMaintenance()
	return cache.New(nodes, func(addr string) (cache.Server, error) { return newCacheServer(addr, options, cfg.Hooks) }, cfg.Config)
}

// A cacheServer is a [cache.Server]. It talks to one process only, since the
// next may have loaded values that were since deleted.
type cacheServer struct {
	client *goredis.Client
	run    atomic.Pointer[string]
}

func newCacheServer(addr string, options goredis.Options, hooks []goredis.Hook) (cache.Server, error) {
	network, err := serveraddr.Network(addr)
	if err != nil {
		return nil, err
	}
	s, onConnect := new(cacheServer), options.OnConnect
	options.Network, options.Addr = cmp.Or(options.Network, network), addr
	options.OnConnect = func(ctx context.Context, conn *goredis.Conn) error {
		if onConnect != nil {
			if err := onConnect(ctx, conn); err != nil {
				return err
			}
		}
		return s.checkRun(ctx, conn)
	}
	s.client = goredis.NewClient(&options)
	for _, hook := range hooks {
		s.client.AddHook(hook)
	}
	return s, nil
}

func (s *cacheServer) checkRun(ctx context.Context, conn *goredis.Conn) error {
	sections, err := conn.InfoMap(ctx, "server").Result()
	if err != nil {
		return err
	}
	run := sections["Server"]["run_id"]
	if run == "" {
		return errors.New("redis: INFO gives no run_id, by which the cache notices a restart")
	}
	if !s.run.CompareAndSwap(nil, &run) && *s.run.Load() != run {
		return errors.New("redis: the server has restarted")
	}
	return nil
}

func (s *cacheServer) Run(ctx context.Context) (string, error) {
	if s.run.Load() == nil {
		// go-redis would log each dial that fails, several times a second.
		options := s.client.Options()
		dialing, cancel := context.WithTimeout(ctx, options.DialTimeout)
		defer cancel()
		conn, err := options.Dialer(dialing, options.Network, options.Addr)
		if err != nil {
			return "", err
		}
		_ = conn.Close()
		if err := s.client.Ping(ctx).Err(); err != nil {
			return "", err
		}
	}
	return *s.run.Load(), nil
}

// cacheRefusal marks the errors that concern one value, and not the server's health.
func cacheRefusal(err error) error {
	if err != nil && (goredis.IsOOMError(err) || goredis.HasErrorPrefix(err, "WRONGTYPE") || strings.Contains(err.Error(), "OOM command")) {
		return fmt.Errorf("%w: %w", cache.ErrRefused, err)
	}
	return err
}

func (s *cacheServer) Get(ctx context.Context, key string) ([]byte, error) {
	value, err := s.client.Get(ctx, key).Result()
	switch {
	case err == nil:
		return []byte(value), nil
	case errors.Is(err, goredis.Nil):
		return nil, nil
	}
	return nil, cacheRefusal(err)
}

func (s *cacheServer) GetMany(ctx context.Context, keys []string) ([][]byte, error) {
	replies, err := s.client.MGet(ctx, keys...).Result()
	values := make([][]byte, len(replies))
	for i, reply := range replies {
		if value, ok := reply.(string); ok {
			values[i] = []byte(value)
		}
	}
	return values, err
}

func (s *cacheServer) TTL(ctx context.Context, key string) (time.Duration, error) {
	switch ttl, err := s.client.PTTL(ctx, key).Result(); ttl {
	case -1: // no expiry
		return 0, err
	case 0:
		return -1, err
	default:
		return ttl, err
	}
}

func (s *cacheServer) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	return cacheRefusal(s.client.Set(ctx, key, value, ttl).Err())
}

// A script that has already written may go on writing on a full server, which
// is what the DEL is for.
var cacheSwap = goredis.NewScript(`
if redis.call('GET', KEYS[1]) ~= (ARGV[1] == '1' and ARGV[2]) then return 0 end
if ARGV[4] == '0' then
  redis.call('DEL', KEYS[1])
  redis.call('SET', KEYS[1], ARGV[3])
else
  redis.call('SET', KEYS[1], ARGV[3], 'PX', ARGV[4])
end
return 1`)

func (s *cacheServer) Swap(ctx context.Context, key string, old, value []byte, ttl time.Duration) (bool, error) {
	swapped, err := cacheSwap.Run(ctx, s.client, []string{key}, old != nil, old, value, ttl.Milliseconds()).Bool()
	return swapped, cacheRefusal(err)
}

func (s *cacheServer) Delete(ctx context.Context, key string) error {
	return s.client.Del(ctx, key).Err()
}

func (s *cacheServer) Close() error { return s.client.Close() }
