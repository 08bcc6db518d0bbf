package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/hotkeys"
	"github.com/sharding/sharding/topology"
)

const profile = "{ada}:profile"

// fast takes a second over what would normally take minutes.
var fast = hotkeys.Config{
	Detector:   sharding.DetectorConfig{Window: 200 * time.Millisecond},
	Controller: sharding.SaltControllerConfig{SplitRate: 100, Settle: 100 * time.Millisecond, CoolDown: 300 * time.Millisecond},
	Retire:     func(string) bool { return true }, // only copies are salted here
}

// runFleet has three instances read one profile, and leaves the rest to them.
func runFleet(ctx context.Context, out io.Writer) error {
	layout, err := sharding.NewSlots(sharding.Nodes("n1", "n2", "n3", "n4"))
	if err != nil {
		return err
	}
	topo := topology.NewMemory()
	if err := topo.CompareAndSwap(ctx, topology.Document{Version: 1, Layout: layout}); err != nil {
		return err
	}
	c := &cache{store: newStore(layout), values: map[string]string{profile: "Poet of science"}, expiries: map[string]time.Time{}}
	var instances []hotkeys.Copies[string]
	for range 3 {
		fleet, err := hotkeys.Join(ctx, topo, fast)
		if err != nil {
			return err
		}
		defer fleet.Close()
		instances = append(instances, hotkeys.Copies[string]{Fleet: fleet, Get: c.get, Put: c.put})
	}

	for _, stage := range []struct {
		name        string
		ways, reads int // it sends so many reads a millisecond until the profile has so many copies
	}{{"Three instances read one profile", 0, 0}, {"The fleet has spread it", 4, 30}, {"It has cooled", 0, 0}} {
		for _, copies := range instances {
			for ; ; time.Sleep(time.Millisecond) {
				salts, err := copies.Fleet.CurrentSalts(ctx)
				if err != nil {
					return err
				}
				if salts.Ways(profile) == stage.ways {
					break
				}
				if err := readProfile(ctx, instances, stage.reads); err != nil {
					return err
				}
			}
		}
		clear(c.load)
		if err := readProfile(ctx, instances, 3000); err != nil {
			return err
		}
		fmt.Fprintf(out, "%s:\n", stage.name)
		c.printLoad(out)
	}
	return nil
}

func readProfile(ctx context.Context, instances []hotkeys.Copies[string], times int) error {
	for i := range times {
		if _, _, err := instances[i%len(instances)].Read(ctx, profile); err != nil {
			return err
		}
	}
	return nil
}

// A cache stands in for sharded Redis servers.
type cache struct {
	*store
	values   map[string]string
	expiries map[string]time.Time
}

func (c *cache) get(_ context.Context, stored string) (string, bool, error) {
	c.load[c.layout.Locate(stored)]++
	value, found := c.values[stored]
	expiry, expires := c.expiries[stored]
	return value, found && (!expires || time.Now().Before(expiry)), nil
}

func (c *cache) put(_ context.Context, stored, value string, ttl time.Duration) error {
	c.values[stored], c.expiries[stored] = value, time.Now().Add(ttl)
	return nil
}
