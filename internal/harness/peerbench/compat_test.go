package peerbench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	gojump "github.com/dgryski/go-jump"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/compat"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/internal/hashing"
)

// goRedisRings returns our layout and a real client that never connects. Each
// shard's address is its name, which is how a test tells the client's choice.
func goRedisRings(t testing.TB, shards int) (*compat.GoRedisRing, *redis.Ring) {
	t.Helper()
	var names []string
	addrs := map[string]string{}
	for i := range shards {
		name := fmt.Sprint("shard", i)
		names, addrs[name] = append(names, name), name
	}
	client := redis.NewRing(&redis.RingOptions{
		Addrs:              addrs,
		HeartbeatFrequency: time.Hour,
		Dialer:             func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported },
	})
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	ours, err := compat.NewGoRedisRing(sharding.Nodes(names...))
	require.NoError(t, err)
	return ours, client
}

// bracedKeys are of every short length, with braces and high bytes throughout.
func bracedKeys(t *testing.T) []string {
	r := seeded.Rand(t)
	keys := make([]string, 5000)
	for i := range keys {
		key := make([]byte, i%50)
		for j := range key {
			key[j] = "{}abcdef\x00\xff"[r.IntN(10)]
		}
		keys[i] = string(key)
	}
	return keys
}

func TestGoRedisRingAgreesWithTheClient(t *testing.T) {
	keys := bracedKeys(t)
	for _, shards := range []int{1, 2, 7, 100} {
		ours, client := goRedisRings(t, shards)
		for _, key := range keys {
			shard, err := client.GetShardClientForKey(key)
			require.NoError(t, err)
			require.Equal(t, shard.Options().Addr, ours.Locate(key), "key %q on %d shards", key, shards)
		}
	}
}

func TestKafkaJavaAgreesWithFranzGo(t *testing.T) {
	peer := kgo.StickyKeyPartitioner(nil).ForTopic("topic")
	for i, key := range bracedKeys(t) {
		require.Equal(t, peer.Partition(&kgo.Record{Key: []byte(key)}, i+1), compat.KafkaJava(key, i+1), "key %q", key)
	}
}

func TestCompatJumpAgreesWithGoJump(t *testing.T) {
	r := seeded.Rand(t)
	for range 50_000 {
		key, buckets := r.Uint64(), 1+r.IntN(1<<r.IntN(31))
		require.Equal(t, int(gojump.Hash(key, buckets)), compat.Jump(key, buckets), "key %#x in %d buckets", key, buckets)
	}
}

// These are variables so that the compiler can neither drop the calls nor turn
// the division into a multiplication.
var kafkaPartitions, kafkaSink = 100, 0

func BenchmarkKafkaJava(b *testing.B) {
	forKeySets(b, func(b *testing.B, keys *keySet) {
		peer, record := kgo.StickyKeyPartitioner(nil).ForTopic("topic"), new(kgo.Record)
		race(b, func(n int) {
			for i := range n {
				kafkaSink += compat.KafkaJava(keys[uint16(i)], kafkaPartitions)
			}
		}, func(n int) {
			for i := range n {
				record.Key = hashing.Bytes(keys[uint16(i)])
				kafkaSink += peer.Partition(record, kafkaPartitions)
			}
		})
	})
}
