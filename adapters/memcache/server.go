package memcache

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"strings"
	"sync"
	"time"

	gomemcache "github.com/bradfitz/gomemcache/memcache"

	"github.com/sharding/sharding/cache"
)

// server is a [cache.Server].
type server struct {
	addr   address
	client *gomemcache.Client

	mu   sync.Mutex // guards meta
	meta net.Conn   // for the one command that gomemcache lacks
}

func (cfg Config) open(text string) (cache.Server, error) {
	addr, err := parseAddress(text)
	if err != nil {
		return nil, err
	}
	client := gomemcache.NewFromSelector(only{addr})
	client.Timeout, client.MaxIdleConns = cfg.Timeout, cfg.MaxIdleConns
	client.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := cfg.DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &coarseConn{Conn: conn, slack: cfg.Timeout / 50}, nil
	}
	return &server{addr: addr, client: client}, nil
}

// A coarseConn moves its deadline only by more than slack. gomemcache sets it
// for every line that it reads, and each time resets a timer.
type coarseConn struct {
	net.Conn
	slack    time.Duration
	deadline time.Time
}

func (c *coarseConn) SetDeadline(t time.Time) error {
	if t.Sub(c.deadline).Abs() < c.slack {
		return nil
	}
	c.deadline = t
	return c.Conn.SetDeadline(t)
}

// Run is empty, because memcached keeps its contents only through an orderly stop.
func (*server) Run(context.Context) (string, error) { return "", nil }

// legal returns key, or a digest of it if memcached would not take it. No key
// of a cache starts with two tildes.
func legal(key string) string {
	ok := len(key) > 0 && len(key) <= 250
	for i := 0; ok && i < len(key); i++ {
		ok = key[i] > ' ' && key[i] != 0x7f
	}
	if ok {
		return key
	}
	return fmt.Sprintf("~~%x", sha256.Sum256([]byte(key)))
}

// redial reports whether a request should be sent again because the server had
// closed an idle connection. Unlike after a timeout, it can no longer arrive.
func (s *server) redial(err error) bool {
	if err == nil {
		return false
	}
	var broken *net.OpError
	if !errors.Is(err, io.EOF) && (!errors.As(err, &broken) || broken.Timeout() || broken.Op == "dial") {
		return false
	}
	_ = s.client.Close() // The other idle ones are no better.
	return true
}

// item returns nil for a miss.
func (s *server) item(key string) (*gomemcache.Item, error) {
	item, err := s.client.Get(key)
	if s.redial(err) {
		item, err = s.client.Get(key)
	}
	if errors.Is(err, gomemcache.ErrCacheMiss) {
		return nil, nil
	}
	return item, err
}

// pressed reports whether ctx's deadline comes before the client's timeout.
func (s *server) pressed(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) < s.client.Timeout
}

// within leaves a read behind when ctx ends, as gomemcache takes no context.
func within[T any](ctx context.Context, read func(context.Context) (T, error)) (T, error) {
	var (
		reply, none T
		done        = make(chan error, 1)
	)
	go func() {
		var err error
		reply, err = read(context.Background())
		done <- err
	}()
	select {
	case err := <-done:
		return reply, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

func (s *server) Get(ctx context.Context, key string) ([]byte, error) {
	if s.pressed(ctx) {
		return within(ctx, func(ctx context.Context) ([]byte, error) { return s.Get(ctx, key) })
	}
	item, err := s.item(legal(key))
	if item == nil {
		return nil, err
	}
	return item.Value, err
}

func (s *server) GetMany(ctx context.Context, keys []string) ([][]byte, error) {
	if s.pressed(ctx) {
		return within(ctx, func(ctx context.Context) ([][]byte, error) { return s.GetMany(ctx, keys) })
	}
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = legal(key)
	}
	items, err := s.client.GetMulti(names)
	if s.redial(err) {
		items, err = s.client.GetMulti(names)
	}
	values := make([][]byte, len(keys))
	for i, name := range names {
		if item := items[name]; item != nil {
			values[i] = item.Value
		}
	}
	return values, err
}

// expiration rounds ttl up to seconds. Past thirty days memcached wants a date.
func expiration(ttl time.Duration) int32 {
	seconds := int64(math.Ceil(ttl.Seconds()))
	if seconds > 30*24*60*60 {
		seconds += time.Now().Unix()
	}
	return int32(min(seconds, math.MaxInt32))
}

// store reports a SERVER_ERROR, which gomemcache has only as text, as a refusal.
func (s *server) store(command func(*gomemcache.Item) error, item *gomemcache.Item) error {
	err := command(item)
	if s.redial(err) {
		err = command(item)
	}
	if err != nil && strings.Contains(err.Error(), `"SERVER_ERROR `) {
		if text := err.Error(); strings.Contains(text, "too large") || strings.Contains(text, "out of memory") {
			return fmt.Errorf("%w: %w", cache.ErrRefused, err)
		}
	}
	return err
}

func (s *server) Set(_ context.Context, key string, value []byte, ttl time.Duration) error {
	return s.store(s.client.Set, &gomemcache.Item{Key: legal(key), Value: value, Expiration: expiration(ttl)})
}

func (s *server) Swap(_ context.Context, key string, old, value []byte, ttl time.Duration) (bool, error) {
	command, item := s.client.Add, &gomemcache.Item{Key: legal(key), Value: value, Expiration: expiration(ttl)}
	if old != nil {
		found, err := s.item(item.Key)
		if found == nil || !bytes.Equal(found.Value, old) {
			return false, err
		}
		if found.CasID == 0 {
			return false, errors.New("memcache: the server runs with --disable-cas, and the cache needs CAS")
		}
		command, item.CasID = s.client.CompareAndSwap, found.CasID
	}
	err := s.store(command, item)
	if errors.Is(err, gomemcache.ErrNotStored) || errors.Is(err, gomemcache.ErrCASConflict) || errors.Is(err, gomemcache.ErrCacheMiss) {
		return false, nil
	}
	return err == nil, err
}

func (s *server) Delete(_ context.Context, key string) error {
	key = legal(key)
	err := s.client.Delete(key)
	if s.redial(err) {
		err = s.client.Delete(key)
	}
	if errors.Is(err, gomemcache.ErrCacheMiss) {
		return nil
	}
	return err
}

// TTL never fails: its connection may have been closed for idleness, and a
// server older than 1.6 does not know the command.
func (s *server) TTL(ctx context.Context, key string) (time.Duration, error) {
	var seconds int64
	if _, err := fmt.Sscanf(s.ask(ctx, "mg "+legal(key)+" t"), "%s t%d", new(string), &seconds); err != nil {
		return -1, nil
	}
	switch {
	case seconds == -1:
		return 0, nil
	case seconds <= 1:
		return -1, nil
	}
	return time.Duration(seconds-1) * time.Second, nil // The server's clock ticks in seconds.
}

// ask returns the one-line reply to a command, or nothing.
func (s *server) ask(ctx context.Context, command string) (reply string) {
	deadline := time.Now().Add(s.client.Timeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.meta == nil {
		conn, err := s.client.DialContext(ctx, s.addr.Network(), s.addr.String())
		if err != nil {
			return ""
		}
		s.meta = conn
	}
	err := s.meta.SetDeadline(deadline)
	if err == nil {
		_, err = io.WriteString(s.meta, command+"\r\n")
	}
	if err == nil {
		reply, err = bufio.NewReaderSize(s.meta, 64).ReadString('\n')
	}
	if err != nil {
		_ = s.meta.Close()
		s.meta = nil
		return ""
	}
	return reply
}

func (s *server) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.meta != nil {
		_ = s.meta.Close()
	}
	return s.client.Close()
}
