package redis_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/hotkeys"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// Each instance joins the fleet, and reads through copies.
func Example_hotKeys() {
	ctx, topo := context.Background(), topology.NewMemory()
	var client *migrate.Client[redis.Tx] // as in the package's example

	fleet, err := hotkeys.Join(ctx, topo, hotkeys.Config{
		Retire: func(key string) bool { return strings.HasSuffix(key, ":profile") },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer fleet.Close()

	profiles := profilesOf(fleet, client)
	profile, found, err := profiles.Read(ctx, "{ada}:profile")
	fmt.Println(profile, found, err)
}

func profilesOf(fleet *hotkeys.Fleet, client *migrate.Client[redis.Tx]) hotkeys.Copies[string] {
	profiles := hotkeys.Copies[string]{
		Fleet: fleet,
		Get: func(ctx context.Context, stored string) (value string, found bool, err error) {
			err = client.Do(ctx, stored, func(tx redis.Tx) (err error) {
				value, err = tx.Get(ctx, stored).Result()
				return err
			})
			if errors.Is(err, goredis.Nil) {
				return "", false, nil
			}
			return value, err == nil, err
		},
		Put: func(ctx context.Context, stored, value string, ttl time.Duration) error {
			return client.Do(ctx, stored, func(tx redis.Tx) error { return tx.Set(ctx, stored, value, ttl).Err() })
		},
	}
	return profiles
}

func TestCelebritysReadsSpreadOverThreeServersAndCool(t *testing.T) {
	t.Parallel()
	const celebrity, reads = "{ada}:profile", 6000
	ctx := t.Context()
	three, err := sharding.NewSlots(sharding.Nodes("a", "b", "c"))
	require.NoError(t, err)
	c := newCluster(t, three, newNode(t), newNode(t), newNode(t))
	home := c.nodes[three.Locate(celebrity)]
	home.must("set", celebrity, "Poet of science")
	var instances []hotkeys.Copies[string]
	for range 3 {
		fleet, err := hotkeys.Join(ctx, c.topo, hotkeys.Config{
			Detector:   sharding.DetectorConfig{Window: time.Second},
			Controller: sharding.SaltControllerConfig{SplitRate: 20, Settle: 200 * time.Millisecond, CoolDown: 2 * time.Second},
			Retire:     func(string) bool { return true },
			OnError:    func(err error) { t.Log(err) },
		})
		require.NoError(t, err)
		defer fleet.Close()
		instances = append(instances, profilesOf(fleet, c.client()))
	}
	read := func(times int) {
		for i := range times {
			profile, _, err := instances[i%3].Read(ctx, celebrity)
			require.NoError(t, err)
			require.Equal(t, "Poet of science", profile)
		}
	}
	// served returns how many of some reads each server says that it had.
	served := func(times int) map[*node]int {
		for _, n := range c.nodes {
			n.must("config", "resetstat")
		}
		read(times)
		counts := map[*node]int{}
		for _, n := range c.nodes {
			var calls int
			if _, err := fmt.Sscanf(n.raw.InfoMap(ctx, "commandstats").Item("Commandstats", "cmdstat_get"), "calls=%d", &calls); err == nil {
				counts[n] = calls
			}
		}
		return counts
	}
	all := func(ok func(*sharding.Salts) bool) bool {
		return !slices.ContainsFunc(instances, func(i hotkeys.Copies[string]) bool { return !ok(i.Fleet.Salts()) })
	}

	for deadline := time.Now().Add(patience); !all(func(s *sharding.Salts) bool { return s.Ways(celebrity) == 3 }); read(30) {
		require.Less(t, time.Now(), deadline)
	}
	counts := served(reads)
	for id, n := range c.nodes {
		assert.InEpsilon(t, reads/3, counts[n], 0.1, id)
	}

	require.Eventually(t, func() bool {
		return all(func(s *sharding.Salts) bool { return len(slices.Collect(s.Keys())) == 0 })
	}, patience, tick)
	assert.Equal(t, map[*node]int{home: 6}, served(6))
	for _, n := range c.nodes {
		assert.Empty(t, n.must("keys", "*salt*"), "the copies have expired")
	}
}
