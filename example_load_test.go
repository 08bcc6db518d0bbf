package sharding_test

import (
	"fmt"
	"log"

	"github.com/sharding/sharding"
)

func ExampleSlots_RebalanceByLoad() {
	slots, err := sharding.NewSlots(sharding.Nodes("a", "b", "c"), sharding.WithSlotCount(6))
	if err != nil {
		log.Fatal(err)
	}

	usage := sharding.Usage{Loads: []float64{900, 300, 200, 100, 50, 50}}
	plan, tooHot, err := slots.RebalanceByLoad(usage, 0.25)
	if err != nil {
		log.Fatal(err)
	}
	for move := range plan.Moves() {
		fmt.Println(move)
	}
	fmt.Println("too hot:", tooHot)
	// Output:
	// transfer slots 1: a -> c
	// too hot: [0]
}

func ExampleRangeTuner() {
	layout, err := sharding.NewKeyRange(sharding.Nodes("a", "b", "c"), nil)
	if err != nil {
		log.Fatal(err)
	}

	tuner, err := sharding.NewRangeTuner(sharding.RangeTunerConfig{MaxLoad: 1000})
	if err != nil {
		log.Fatal(err)
	}
	usage := sharding.Usage{
		Loads: []float64{2100},
		Keys:  []string{"ant", "bee", "cat", "dog", "eel", "fox"},
	}
	plan, _, err := tuner.Plan(layout, usage, 1)
	if err != nil {
		log.Fatal(err)
	}
	for r := range plan.To.(*sharding.KeyRange).Scan("", "") {
		fmt.Printf("[%q, %q) on %s\n", r.Start, r.End, r.Owner)
	}
	// Output:
	// ["", "cat") on b
	// ["cat", "eel") on c
	// ["eel", "") on a
}
