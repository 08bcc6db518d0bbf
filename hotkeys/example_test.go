package hotkeys_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/hotkeys"
	"github.com/sharding/sharding/topology"
)

func ExampleFleet_CurrentSalts() {
	ctx, topo := context.Background(), topology.NewMemory()
	layout, err := sharding.NewSlots(sharding.Nodes("a", "b", "c"))
	if err != nil {
		log.Fatal(err)
	}
	if err := topo.CompareAndSwap(ctx, topology.Document{Version: 1, Layout: layout}); err != nil {
		log.Fatal(err)
	}
	fleet, err := hotkeys.Join(ctx, topo, hotkeys.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer fleet.Close()

	counters := map[string]int{}
	like := func() error {
		fleet.Observe("{ada}:likes")
		salts, err := fleet.CurrentSalts(ctx)
		if err != nil {
			return err // this instance is cut off from the topology
		}
		counters[salts.WriteKey("{ada}:likes")]++
		return nil
	}
	fmt.Println(like(), counters)
	// Output: <nil> map[{ada}:likes:1]
}
