//go:build go1.25

package cache_test

import (
	"context"
	"encoding/json"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/cache"
)

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, 1)) })
}

func keys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = "k" + strconv.Itoa(i)
	}
	return keys
}

// keysOf returns those of 300 keys that a node owns.
func keysOf(t *testing.T, id, letters string) (owned []string) {
	ring, err := sharding.NewRing(nodes(letters))
	require.NoError(t, err)
	for _, key := range keys(300) {
		if ring.Locate(key) == id {
			owned = append(owned, key)
		}
	}
	return owned
}

func fill(t *testing.T, c *cache.Cache, keys []string, ttl time.Duration) {
	t.Helper()
	for _, key := range keys {
		require.NoError(t, c.Set(t.Context(), key, []byte(key), ttl))
	}
}

func hits(t *testing.T, c *cache.Cache, keys []string) (n int) {
	t.Helper()
	for _, key := range keys {
		value, found, err := c.Get(t.Context(), key)
		require.NoError(t, err)
		if found {
			require.Equal(t, key, string(value))
			n++
		}
	}
	return n
}

// busy lets time pass while the caches are in use.
func busy(d time.Duration, caches ...*cache.Cache) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(min(time.Second, time.Until(end))) {
		for _, c := range caches {
			_, _, _ = c.Get(context.Background(), "busy")
		}
	}
}

func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

func TestResizeKeepsEveryHit(t *testing.T) {
	for _, changes := range []string{"abcde", "abc", "abcde abcd", "abc abcd abc", "abcde abcdef bcdef cdef", "wxyz", "a"} {
		for _, gap := range []time.Duration{0, 700 * time.Millisecond} {
			t.Run(changes+" "+gap.String(), func(t *testing.T) {
				inWorld(t, func(t *testing.T, w *world) {
					all, cfg := keys(300), cache.Config{Handover: 10 * time.Second}
					first, second := w.start("1", "abcd", cfg), w.start("2", "abcd", cfg)
					fill(t, first, all, 0)
					var last string
					for last = range strings.FieldsSeq(changes) {
						require.NoError(t, first.Update(nodes(last)))
						time.Sleep(gap)
					}
					for range 12 {
						require.Equal(t, len(all), hits(t, first, all))
						require.Equal(t, len(all), hits(t, second, all))
						time.Sleep(time.Second)
					}
					for _, addr := range strings.Split("abcdef", "") {
						if !strings.Contains(last, addr) {
							w.crash(addr)
						}
					}
					third, before := w.start("3", last, cfg), w.calls
					assert.Equal(t, len(all), hits(t, third, all))
					assert.Equal(t, len(all), w.calls-before, "a hit takes one request")
				})
			})
		}
	}
}

func TestChangeAndItsReverseKeepValuesThatNobodyRead(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		all, c := keys(100), w.start("1", "abc", cache.Config{Handover: 5 * time.Second})
		fill(t, c, all, 0)
		require.NoError(t, c.Update(nodes("abcd")))
		require.NoError(t, c.Update(nodes("abc")))
		busy(10*time.Second, c)
		assert.Equal(t, len(all), hits(t, c, all))
	})
}

func TestValuesInUseOutliveTheListsThatStampedThem(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		all, c := keys(40), w.start("1", "abc", cache.Config{Handover: 1500 * time.Millisecond})
		fill(t, c, all, 0)
		for i := range 60 {
			require.NoError(t, c.Update(nodes("abc"+string(rune('Ā'+i)))))
			time.Sleep(time.Second)
			require.Equal(t, len(all), hits(t, c, all), "after %d changes", i+1)
			time.Sleep(1500 * time.Millisecond)
		}
		w.do(func() {
			assert.Less(t, len(w.machine("a").items["~"].value), 2000, "the record must not grow for ever")
			assert.Less(t, w.open, 10, "nor the connections")
		})
	})
}

func TestBurstOfChangesIsBounded(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		c := w.start("1", "abc", cache.Config{})
		for i := range 40 {
			require.NoError(t, c.Update(nodes("abc"+string(rune('Ā'+i)))))
		}
		busy(7*time.Second, c)
		w.do(func() { assert.LessOrEqual(t, w.open, 3+32) })
		fill(t, c, keys(50), 0)
		assert.Equal(t, 50, hits(t, c, keys(50)))
	})
}

func TestCopyKeepsItsExpiry(t *testing.T) {
	for _, from := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			all, cfg := keys(100), cache.Config{}
			if from {
				cfg = cache.Config{From: func(string) string { return "x" }, Move: true}
				for _, key := range all {
					w.machine("x").set(key, []byte(key), 10*time.Second)
				}
			}
			c := w.start("1", "abc", cfg)
			if !from {
				fill(t, c, all, 10*time.Second)
			}
			require.NoError(t, c.Update(nodes("abcd")))
			time.Sleep(8 * time.Second)
			assert.Equal(t, len(all), hits(t, c, all))
			time.Sleep(2 * time.Second)
			assert.Zero(t, hits(t, c, all))
		})
	}
}

func TestDeadNodeMeansMisses(t *testing.T) {
	for _, how := range []cut{refuses, hangs} {
		inWorld(t, func(t *testing.T, w *world) {
			all, lost := keys(300), keysOf(t, "a", "abc")
			c := w.start("1", "abc", cache.Config{})
			fill(t, c, all, 0)
			w.cut("1", "a", how)
			assert.LessOrEqual(t, timed(func() { hits(t, c, lost[:1]) }), timeout+10*time.Millisecond)
			assert.Less(t, timed(func() { fill(t, c, lost[:1], 0) }), 2*time.Second)
			for range 30 {
				assert.Less(t, timed(func() {
					fill(t, c, lost, 0)
					assert.Zero(t, hits(t, c, lost))
				}), 5*time.Millisecond)
				assert.Equal(t, len(all)-len(lost), hits(t, c, all))
			}
			assert.Less(t, timed(func() { w.start("1", "abc", cache.Config{}) }), timeout)

			w.cut("1", "a", 0)
			busy(3500*time.Millisecond, c)
			assert.Zero(t, hits(t, c, lost))
			fill(t, c, lost, 0)
			assert.Equal(t, len(all), hits(t, c, all))
		})
	}
}

func TestNodeThatMissedNoWriteKeepsItsValues(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.persists = true
		all, c := keys(100), w.start("1", "abc", cache.Config{})
		fill(t, c, all, 0)
		w.cut("1", "a", refuses)
		busy(5*time.Second, c)
		w.cut("1", "a", 0)
		busy(time.Second, c)
		for _, addr := range []string{"a", "b", "c"} {
			w.evict(addr, true, 1)
		}
		busy(time.Second, c)
		assert.Equal(t, len(all), hits(t, c, all))
	})
}

func TestValuesOutliveTheInstances(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		all, c := keys(100), w.start("1", "abc", cache.Config{})
		fill(t, c, all, 0)
		time.Sleep(24 * time.Hour) // which would take long, were it still polling
		assert.Equal(t, len(all), hits(t, c, all))
		c.Close()
		assert.Zero(t, w.open)
		_, _, err := c.Get(t.Context(), "k")
		require.ErrorIs(t, err, cache.ErrClosed)
		require.ErrorIs(t, c.Delete(t.Context(), "k"), cache.ErrClosed)
		require.ErrorIs(t, c.Update(nodes("a")), cache.ErrClosed)

		assert.Equal(t, len(all), hits(t, w.start("2", "abc", cache.Config{}), all))
		assert.Zero(t, hits(t, w.start("2", "abc", cache.Config{Name: "other"}), all))
	})
}

func TestWithoutAMajorityWritesFailAndLeaveNothingBehind(t *testing.T) {
	for _, letters := range []string{"a", "ab"} {
		inWorld(t, func(t *testing.T, w *world) {
			all, lost := keys(300), keysOf(t, "a", letters)
			c := w.start("1", letters, cache.Config{})
			fill(t, c, all, 0)
			w.cut("1", "a", refuses)
			assert.Less(t, timed(func() { require.ErrorIs(t, c.Delete(t.Context(), lost[0]), cache.ErrUnavailable) }), 50*time.Millisecond)
			busy(time.Second, c)
			fill(t, c, keysOf(t, "b", letters), 0)
			assert.Equal(t, len(all)-len(lost), hits(t, c, all))
			w.cut("1", "a", 0)
			for range 40 {
				assert.Zero(t, hits(t, c, lost[:1]))
				time.Sleep(100 * time.Millisecond)
			}
			fill(t, c, all, 0)
			assert.Equal(t, len(all), hits(t, c, all))
		})
	}
}

func TestDeadNodesCanBeReplaced(t *testing.T) {
	for _, change := range []struct {
		old, dead, new string
		keeps          bool
	}{{"abc", "a", "bcd", true}, {"ab", "a", "bc", true}, {"abc", "ab", "cde", false}, {"a", "a", "b", false}} {
		inWorld(t, func(t *testing.T, w *world) {
			all, c := keys(300), w.start("1", change.old, cache.Config{})
			fill(t, c, all, 0)
			for _, addr := range strings.Split(change.dead, "") {
				w.crash(addr)
			}
			require.NoError(t, c.Update(nodes(change.new)))
			busy(7*time.Second, c)
			if kept := keysOf(t, "b", change.old); change.keeps {
				assert.Equal(t, len(kept), hits(t, c, kept), change)
			}
			fill(t, c, all, 0)
			assert.Equal(t, len(all), hits(t, c, all), change)
		})
	}
}

func TestListOfDeadNodesStopsNobody(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		all, c := keys(100), w.start("1", "abc", cache.Config{})
		w.crash("x")
		w.crash("y")
		require.NoError(t, c.Update(nodes("axy")))
		busy(10*time.Second, c)
		fill(t, c, all, 0)
		assert.Equal(t, len(all), hits(t, c, all))
	})
}

func TestInstancesThatGiveAnIDToDifferentServers(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		first, second := w.start("1", "abc", cache.Config{}), w.start("2", "abc", cache.Config{})
		moved := []sharding.Node{{ID: "a", Addr: "x"}, {ID: "b", Addr: "y"}, {ID: "c", Addr: "z"}}
		require.NoError(t, first.Update(moved))
		for i := range 100 {
			key, pair := keys(100)[i:i+1], []*cache.Cache{first, second}
			fill(t, pair[i%2], key, 0)
			require.NoError(t, pair[1-i%2].Delete(t.Context(), key[0]))
			require.Zero(t, hits(t, first, key)+hits(t, second, key))
			time.Sleep(100 * time.Millisecond)
		}
		require.NoError(t, second.Update(moved))
		busy(4*time.Second, first, second)
		fill(t, first, keys(100), 0)
		assert.Equal(t, 100, hits(t, second, keys(100)))
	})
}

func TestManyInstancesStartAtOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		started := make(chan *cache.Cache)
		for i := range 30 {
			go func() {
				time.Sleep(time.Duration(i) * 200 * time.Microsecond)
				started <- w.start(strconv.Itoa(i), "abcde", cache.Config{})
			}()
		}
		var c *cache.Cache
		assert.Less(t, timed(func() {
			for _, key := range keys(30) {
				c = <-started
				fill(t, c, []string{key}, 0)
			}
		}), 2*time.Second)
		assert.Equal(t, 30, hits(t, c, keys(30)))
	})
}

func TestGetManyBatches(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		all, c := keys(2000), w.start("1", "abc", cache.Config{})
		fill(t, c, all[:1500], 0)
		before := w.calls
		found, err := c.GetMany(t.Context(), append(all, "k1"))
		require.NoError(t, err)
		assert.Len(t, found, 1500)
		assert.Equal(t, "k1", string(found["k1"]))
		assert.Equal(t, 6, w.calls-before)
		found, err = c.GetMany(t.Context(), nil)
		require.NoError(t, err)
		assert.Empty(t, found)
	})
}

func TestDeadServerOfFrom(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		from := func(string) string { return "x" }
		sharing := w.start("1", "abc", cache.Config{From: from})
		fill(t, sharing, keys(2), 0)
		w.cut("1", "x", refuses)
		assert.Zero(t, hits(t, sharing, keys(2)))
		require.ErrorIs(t, sharing.Delete(t.Context(), "k0"), cache.ErrUnavailable)
		w.cut("1", "x", 0)
		busy(2*time.Second, sharing)
		assert.Equal(t, 2, hits(t, sharing, keys(2)))

		w.cut("2", "x", refuses)
		require.NoError(t, w.start("2", "abc", cache.Config{From: from, Move: true}).Delete(t.Context(), "k0"))
		assert.Zero(t, hits(t, sharing, keys(1)))
		_, err := cache.New(nodes("abc"), w.opener("3"), cache.Config{From: from})
		assert.ErrorContains(t, err, "new Name")
	})
}

func TestBadArguments(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, cfg := range []cache.Config{{Name: "a:b"}, {Handover: -1}, {Move: true}} {
			_, err := cache.New(nodes("a"), w.opener("1"), cfg)
			require.ErrorIs(t, err, cache.ErrInvalid)
		}
		c := w.start("1", "abc", cache.Config{})
		require.ErrorIs(t, c.Update(nil), sharding.ErrNoNodes)
		require.ErrorIs(t, c.Update([]sharding.Node{{ID: "a"}, {ID: "b", Addr: "a"}}), sharding.ErrDuplicateNode)
		require.ErrorIs(t, c.Set(t.Context(), "k0", nil, -1), cache.ErrInvalid)

		fill(t, c, keys(1), 1<<63-1)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, c.Delete(ended, "k0"), context.Canceled)
		_, _, err := c.Get(ended, "k0")
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, 1, hits(t, c, keys(1)))
		require.ErrorIs(t, c.Set(t.Context(), "k0", make([]byte, largestValue), 0), cache.ErrRefused)
		assert.Zero(t, hits(t, c, keys(1)))
	})
}

func TestForeignRecords(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		const later = `{"format":2}`
		w.machine("a").set("~", []byte(later), 0)
		w.machine("b").set("~", []byte("\x00garbage"), 0)
		c := w.start("1", "abc", cache.Config{})
		fill(t, c, keys(300), 0)
		assert.Equal(t, 300-len(keysOf(t, "a", "abc")), hits(t, c, keys(300)))
		w.do(func() { assert.JSONEq(t, later, string(w.machine("a").get("~"))) })
	})
}

// The fixture has each server's items after the change from abc to bcd has
// ended, and in the handover from that to bcde.
func TestStoredFormatOne(t *testing.T) {
	data, err := os.ReadFile("testdata/format1.json")
	require.NoError(t, err)
	var servers map[string]map[string][]byte
	require.NoError(t, json.Unmarshal(data, &servers))
	inWorld(t, func(t *testing.T, w *world) {
		for addr, items := range servers {
			for key, value := range items {
				w.machine(addr).set(key, value, 0)
			}
		}
		assert.Equal(t, 20, hits(t, w.start("1", "bcde", cache.Config{}), keys(20)))
	})
}
