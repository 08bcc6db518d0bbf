package redis

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/migrate"
)

const (
	// sampleKeys is how many keys Measure looks at. A scan's order is random, so the first will do.
	sampleKeys = 100_000
	// largeBytes is the size from which a key is a case of its own, and stands for no others.
	largeBytes = 1 << 20
)

// A size is what lua/sizes.lua tells of a key.
type size struct {
	key, kind       string
	bytes, elements int64
}

// sizes returns those of keys that take at least some bytes, or travel as dumps.
func (s *Store) sizes(ctx context.Context, keys []string, least int) ([]size, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	rows, err := s.eval(ctx, sizesScript, keys, least).Slice()
	sizes := make([]size, len(rows))
	for i, row := range rows {
		row := row.([]any)
		sizes[i] = size{keys[row[0].(int64)-1], row[1].(string), row[2].(int64), row[3].(int64)}
	}
	return sizes, err
}

// A sample is how much of a database has been scanned.
type sample struct{ seen, total int64 }

// sample passes the application's keys to visit, in gentle steps, until it wants no more.
func (s *Store) sample(ctx context.Context, keyspace migrate.Keyspace, visit func(keys []string, seen int64) (more bool, err error)) (sample, error) {
	total, err := s.countKeys(ctx, keyspace)
	progress := sample{total: total}
	for cursor, more := uint64(0), total > 0; more && err == nil; {
		var keys []string
		if keys, cursor, err = s.scan(ctx, gentle, cursor); err != nil {
			break
		}
		progress.seen += int64(len(keys))
		if more, err = visit(keys, progress.seen); cursor == 0 {
			return sample{progress.seen, progress.seen}, err
		}
	}
	return progress, err
}

// countKeys leaves out those of the store's own that outlast a move.
func (s *Store) countKeys(ctx context.Context, keyspace migrate.Keyspace) (int64, error) {
	var own []string
	for _, name := range []string{"store", "slots:" + keyspace.Scheme(), "version", "checked"} {
		own = append(own, ownPrefix+name)
	}
	return await(ctx, func() (int64, error) {
		pipe := s.client.Pipeline()
		all, ours := pipe.DBSize(ctx), pipe.Exists(ctx, own...)
		_, err := pipe.Exec(ctx)
		return max(all.Val()-ours.Val(), 0), err
	})
}

// Measure implements [migrate.Measurer]. Bytes are of memory, and a Load is
// guarded calls a second, by routed key.
//
// Unless top is 0, it looks at up to 100,000 keys, so in a larger database it may
// miss a large one. It also watches the calls of one second, which takes up to two.
func (s *Store) Measure(ctx context.Context, scope migrate.Scope, top int) (migrate.Usage, error) {
	t, enough := tally{scope: scope, top: max(top, 0), slots: map[int]*slotTally{}}, int64(sampleKeys)
	if top <= 0 {
		enough /= 100
	} else if err := s.tallyLoad(ctx, &t); err != nil {
		return migrate.Usage{}, err
	}
	seen, err := s.sample(ctx, scope.Keyspace, func(keys []string, seen int64) (bool, error) {
		sizes, err := s.sizes(ctx, within(scope, keys), 0)
		t.addSizes(sizes)
		return seen < enough, err
	})
	if err != nil {
		return migrate.Usage{}, err
	}
	usage := t.usage(float64(seen.total) / float64(max(seen.seen, 1)))
	if top <= 0 && seen.seen < seen.total { // too few keys to tell slots apart
		usage.Slots = evenly(usage.Slots, scope.Slots)
	}
	return usage, nil
}

func evenly(parts []migrate.SlotUsage, slots []int) []migrate.SlotUsage {
	var rows, bytes int64
	for _, part := range parts {
		rows, bytes = rows+part.Rows, bytes+part.Bytes
	}
	even, count := make([]migrate.SlotUsage, len(slots)), int64(len(slots))
	for i, slot := range slots {
		share := func(total int64) int64 { return (total + count - 1 - int64(i)) / count }
		even[i] = migrate.SlotUsage{Slot: slot, Rows: share(rows), Bytes: share(bytes)}
	}
	return even
}

// tallyLoad has the guards count their calls through the server's next whole second.
func (s *Store) tallyLoad(ctx context.Context, t *tally) error {
	if t.scope.Passive { // watching sets a key
		return nil
	}
	now, err := await(ctx, func() (time.Time, error) {
		if err := watchScript.Run(ctx, s.client, nil).Err(); err != nil {
			return time.Time{}, err
		}
		return s.client.Time(ctx).Result()
	})
	if err != nil {
		return err
	}
	second := now.Unix() + 1
	if err := retry.Sleep(ctx, time.Unix(second+1, 0).Sub(now)); err != nil {
		return failure(err)
	}
	for from, page := int64(0), int64(fullStep.keys); ; from += page {
		calls, err := await(ctx, func() ([]goredis.Z, error) {
			return s.client.ZRevRangeWithScores(ctx, ownPrefix+"calls:"+decimal(second), from, from+page-1).Result()
		})
		for _, call := range calls {
			t.addLoad(call.Member.(string), call.Score*callsPerSample)
		}
		if err != nil || int64(len(calls)) < page {
			return err
		}
	}
}

// A tally adds up a sample.
type tally struct {
	scope            migrate.Scope
	top              int
	slots            map[int]*slotTally
	largest, busiest []migrate.KeyUsage
}

// A slotTally keeps large keys apart, since they are not scaled up.
type slotTally struct {
	small, large migrate.SlotUsage
	load         float64
}

func (t *tally) slotOf(key string) *slotTally {
	slot := t.scope.Keyspace.Slot(key)
	if t.slots[slot] == nil {
		t.slots[slot] = new(slotTally)
	}
	return t.slots[slot]
}

// addLoad takes the busiest keys first.
func (t *tally) addLoad(key string, load float64) {
	if !covers(t.scope, key) {
		return
	}
	if t.slotOf(key).load += load; len(t.busiest) < t.top {
		t.busiest = append(t.busiest, migrate.KeyUsage{Key: key, Load: load})
	}
}

func (t *tally) addSizes(sizes []size) {
	for _, size := range sizes {
		part := &t.slotOf(size.key).small
		if size.bytes >= largeBytes {
			part = &t.slotOf(size.key).large
		}
		part.Rows, part.Bytes = part.Rows+1, part.Bytes+size.bytes
		t.largest = append(t.largest, migrate.KeyUsage{Key: size.key, Rows: 1, Bytes: size.bytes})
	}
}

func (t *tally) usage(scale float64) migrate.Usage {
	slices.SortFunc(t.largest, func(a, b migrate.KeyUsage) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Key, b.Key))
	})
	t.largest = slices.Compact(t.largest) // a scan may repeat a key
	usage := migrate.Usage{Largest: slices.Clone(t.largest[:min(t.top, len(t.largest))]), Busiest: t.busiest}
	var rows, bytes float64 // fractions, carried over so that the totals are right
	for _, slot := range slices.Sorted(maps.Keys(t.slots)) {
		part := t.slots[slot]
		rows, bytes = rows+float64(part.small.Rows)*scale, bytes+float64(part.small.Bytes)*scale
		usage.Slots = append(usage.Slots, migrate.SlotUsage{
			Slot: slot, Rows: int64(rows) + part.large.Rows, Bytes: int64(bytes) + part.large.Bytes, Load: part.load,
		})
		rows, bytes = math.Mod(rows, 1), math.Mod(bytes, 1)
	}
	return usage
}
