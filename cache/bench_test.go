package cache

import (
	"bytes"
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

// instant is a Server that takes no time, with only the methods that a hit needs.
type instant struct {
	Server
	mu    sync.Mutex
	items map[string][]byte
}

func (*instant) Run(context.Context) (string, error) { return "", nil }
func (*instant) Close() error                        { return nil }

func (s *instant) Get(_ context.Context, key string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.items[key], nil
}

func (s *instant) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	_, err := s.Swap(ctx, key, nil, value, ttl)
	return err
}

func (s *instant) Swap(_ context.Context, key string, old, value []byte, _ time.Duration) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !bytes.Equal(s.items[key], old) {
		return false, nil
	}
	s.items[key] = value
	return true, nil
}

// BenchmarkHit is the time that the cache adds to a client's get.
func BenchmarkHit(b *testing.B) {
	c, err := New(sharding.Nodes("a", "b", "c"), func(string) (Server, error) { return &instant{items: map[string][]byte{}}, nil }, Config{})
	require.NoError(b, err)
	defer c.Close()
	ctx, keys := b.Context(), make([]string, 1024)
	for i := range keys {
		keys[i] = "user:" + strconv.Itoa(i)
		require.NoError(b, c.Set(ctx, keys[i], make([]byte, 100), time.Hour))
	}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		if _, found, _ := c.Get(ctx, keys[i%len(keys)]); !found {
			b.Fatal("a miss")
		}
	}
}
