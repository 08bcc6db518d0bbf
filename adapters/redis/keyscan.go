package redis

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding/migrate"
)

const (
	// minScannedKeys is the fewest keys that an inspection looks at.
	minScannedKeys = 2000
	// namedKeys is how many oversized keys get a problem each.
	namedKeys = 20
)

// A keyScan is what an inspection finds among the keys.
type keyScan struct {
	*inspection
	fences    []migrate.Fence
	strays    map[int]string // a key of each slot that this node has never had
	invalid   error          // of a key that the hash cannot take
	oversized map[string]size
	dumped    map[dumpRoute]size // the smallest key that goes each way
}

type dumpRoute struct{ kind, node string }

func (in *inspection) checkKeys(ctx context.Context) error {
	fences, err := in.store.Fences(ctx, in.Keyspace)
	if err != nil {
		return err
	}
	c := keyScan{inspection: in, fences: fences, strays: map[int]string{}, oversized: map[string]size{}, dumped: map[dumpRoute]size{}}
	scanning, err := in.needsScan(ctx)
	if err != nil {
		return err
	}
	start := time.Now()
	deadline, limited := ctx.Deadline()
	seen, err := in.store.sample(ctx, in.Keyspace, func(keys []string, seen int64) (bool, error) {
		more := scanning && (!limited || time.Since(start) < time.Until(deadline)) || seen < minScannedKeys
		return more || in.Thorough, c.count(ctx, keys)
	})
	c.reportMisplaced()
	c.reportOversized()
	if err != nil {
		return err
	}
	if scanning && seen.seen < seen.total {
		in.warn(migrate.KindOversized, "verify the cluster, which reads them all", "there was time to look for large values in only %d of its %d keys", seen.seen, seen.total)
	}
	return c.tryDumps(ctx)
}

func (c *keyScan) count(ctx context.Context, keys []string) error {
	var wanted []string
	for _, key := range keys {
		slot := c.Keyspace.Slot(key)
		if err := checkKey(c.Keyspace, key); err != nil {
			c.invalid = err
		} else if c.fences[slot].State == migrate.Unfenced && !has(c.Owned, slot) {
			c.strays[slot] = key
		}
		if c.Thorough || c.targetOf(slot) != "" {
			wanted = append(wanted, key)
		}
	}
	sizes, err := c.store.sizes(ctx, wanted, largeBytes)
	for _, size := range sizes {
		kind, byElements := collections[size.kind]
		if size.bytes >= largeBytes && (kind.remove == "" || size.elements <= fewElements) {
			c.oversized[size.key] = size
		}
		route := dumpRoute{size.kind, c.targetOf(c.Keyspace.Slot(size.key))}
		if smallest, ok := c.dumped[route]; !byElements && size.kind != "string" && (!ok || size.bytes < smallest.bytes) {
			c.dumped[route] = size
		}
	}
	return err
}

func (c *keyScan) targetOf(slot int) string {
	for _, departure := range c.Leaving {
		if has(departure.Slots, slot) {
			return departure.Node
		}
	}
	return ""
}

// reportMisplaced only warns once the node is fenced, since such keys stop no move.
func (c *keyScan) reportMisplaced() {
	report := c.warn
	if c.Thorough || len(c.Owned) > 0 && c.fences[c.Owned[0]].State == migrate.Unfenced {
		report = c.refuse
	}
	if c.invalid != nil {
		report(migrate.KindMisplaced, "rename or delete such keys", "it holds a key that no guarded call can reach: %v", c.invalid)
	}
	if slots := slices.Sorted(maps.Keys(c.strays)); len(slots) > 0 && !c.Thorough { // Verify lists them itself
		report(migrate.KindMisplaced, "copy to the owner any that are wanted, and delete them here",
			"it holds keys of slots that it does not own, such as %.80q, which no call reads and no move carries", c.strays[slots[0]])
		c.problems[len(c.problems)-1].Slots = slots
	}
}

func (c *keyScan) reportOversized() {
	sizes := slices.SortedFunc(maps.Values(c.oversized), func(a, b size) int { return cmp.Or(cmp.Compare(b.bytes, a.bytes), cmp.Compare(a.key, b.key)) })
	for _, size := range sizes[:min(len(sizes), namedKeys)] {
		how, cure := "is copied whole, while each server waits, and again whenever it changes", "pause its writers during the move, or allow a longer freeze"
		if _, ok := collections[size.kind]; ok {
			how = "is copied again whole whenever it changes"
		}
		c.warn(migrate.KindOversized, cure, "the %s %.80q, of %s, %s", size.kind, size.key, megabytes(size.bytes), how)
		c.problems[len(c.problems)-1].Remedy = migrate.RemedyFreezeTimeout
		c.problems[len(c.problems)-1].Slots = []int{c.Keyspace.Slot(size.key)}
	}
	if len(sizes) > namedKeys {
		c.warn(migrate.KindOversized, "treat them as the larger ones", "%d more keys, of up to %s, go whole", len(sizes)-namedKeys, megabytes(sizes[namedKeys].bytes))
	}
}

// tryDumps has each target read one dump of each kind that it is to be sent.
func (c *keyScan) tryDumps(ctx context.Context) error {
	for departure, target := range c.targets {
		for route, size := range c.dumped {
			if route.node != departure.Node {
				continue
			}
			if size.bytes >= largeBytes {
				size.key = anyKey
			}
			refusal, err := c.tryDump(ctx, size.key, target)
			if err != nil {
				return err
			}
			if refusal != "" {
				c.refuse(migrate.KindSettings, "give the target this server's product, version and modules, and allow it RESTORE",
					"a %s travels as a dump, and %q refuses this server's (%s)", route.kind, route.node, refusal)
			}
		}
	}
	return nil
}

// anyKey is small, and its dump shows the server's version as well as any.
const anyKey = ownPrefix + "store"

// tryDump returns the target's error for a key's dump, or "". A key that is
// restored with an expiry in the past is checked, and never stored.
func (in *inspection) tryDump(ctx context.Context, key string, target *Store) (refusal string, err error) {
	dump, err := await(ctx, func() (string, error) { return in.store.client.Dump(ctx, key).Result() })
	if errors.Is(err, goredis.Nil) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	_, err = await(ctx, func() (any, error) {
		return target.client.Do(ctx, "restore", ownPrefix+"probe", 1, dump, "absttl").Result()
	})
	if answered(err) {
		return err.Error(), nil
	}
	return "", nil // a target that does not answer is reported by its own inspection
}

// needsScan reports whether to look at every key that is to leave. For a run, that
// is worth its time only if a key that travels as a dump would stop the move.
func (in *inspection) needsScan(ctx context.Context) (bool, error) {
	if !in.Brief {
		return len(in.Leaving) > 0, nil
	}
	for _, target := range in.targets {
		if refusal, err := in.tryDump(ctx, anyKey, target); err != nil || refusal != "" {
			return true, err
		}
	}
	return false, nil
}
