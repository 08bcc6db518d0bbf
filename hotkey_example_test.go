package sharding_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sharding/sharding"
)

func ExampleDetector() {
	detector, err := sharding.NewDetector(sharding.DetectorConfig{})
	if err != nil {
		log.Fatal(err)
	}
	for i := range 1000 {
		detector.Observe("ada")
		detector.Observe(fmt.Sprint("user", i))
	}
	for _, hot := range detector.Top(10) {
		fmt.Printf("%s has %.0f%% of requests\n", hot.Key, 100*hot.Share)
	}
	// Output: ada has 50% of requests
}

func ExampleHotKeySplitter() {
	layout := must(sharding.NewSlots(sharding.Nodes("a", "b", "c")))
	counters := map[string]int{}

	var splitter sharding.HotKeySplitter
	splitter, err := sharding.NewSalts().Split("likes", 3, layout)
	if err != nil {
		log.Fatal(err)
	}
	counters[splitter.WriteKey("likes")]++ // likes~salt-1, say

	total := 0
	for _, stored := range splitter.AppendReadKeys(nil, "likes") {
		total += counters[stored]
	}
	fmt.Println(total)
	// Output: 1
}

func ExampleSalts() {
	layout, err := sharding.NewSlots(sharding.Nodes("a", "b", "c"))
	if err != nil {
		log.Fatal(err)
	}
	counters := map[string]int{"{ada}:likes": 100}

	salts, err := sharding.NewSalts().Split("{ada}:likes", 3, layout)
	if err != nil {
		log.Fatal(err)
	}
	counters[salts.WriteKey("{ada}:likes")]++

	total := 0
	for _, stored := range salts.AppendReadKeys(nil, "{ada}:likes") {
		fmt.Println(stored, "is on", layout.Locate(stored))
		total += counters[stored]
	}
	fmt.Println(total)
	// Output:
	// {ada}:likes is on b
	// {ada~salt-1}:likes is on a
	// {ada~salt-2}:likes is on c
	// {ada~salt-3}:likes is on b
	// 101
}

func ExampleSalts_ItemKey() {
	salts := must(sharding.NewSalts().Split("post:7", 3, must(sharding.NewSlots(sharding.Nodes("a", "b", "c")))))
	type row struct{ partition, id string }
	comments := map[row]string{}

	comments[row{salts.ItemKey("post:7", "c42"), "c42"}] = "First!"

	for _, stored := range salts.AppendItemKeys(nil, "post:7", "c42") {
		if text, found := comments[row{stored, "c42"}]; found {
			fmt.Println(text, "is under", stored)
			break
		}
	}
	// Output: First! is under post:7~salt-1
}

func ExampleSalts_CopyKey() {
	salts := must(sharding.NewSalts().Split("bio", 3, must(sharding.NewSlots(sharding.Nodes("a", "b", "c")))))
	cache := map[string]string{}

	for _, stored := range salts.AppendCopyKeys(nil, "bio") {
		cache[stored] = "Poet of science"
	}

	bio, found := cache[salts.CopyKey("bio")]
	if !found {
		bio = cache[sharding.EscapeKey("bio")]
	}
	fmt.Println(bio)
	// Output: Poet of science
}

func ExampleSaltController() {
	layout, err := sharding.NewSlots(sharding.Nodes("a", "b", "c", "d"))
	if err != nil {
		log.Fatal(err)
	}
	var now time.Time
	cfg := sharding.SaltControllerConfig{Now: func() time.Time { return now }}
	save := func(_ context.Context, from, to *sharding.Salts) error {
		fmt.Println("replacing version", from.Version(), "with", to.Version())
		return nil
	}
	controller, err := sharding.NewSaltController(cfg, save)
	if err != nil {
		log.Fatal(err)
	}

	ctx, salts := context.Background(), sharding.NewSalts()
	report := sharding.HotReport{Rate: 8000, Keys: []sharding.HotKey{{Key: "ada", Share: 0.25, Rate: 2000}}}
	for range 2 {
		salts, err = controller.Step(ctx, salts, layout, report)
		if err != nil {
			log.Print(err) // salts is still the table to use
		}
		fmt.Println("reads", len(salts.AppendReadKeys(nil, "ada")), "keys, writes", salts.Ways("ada"), "salted")
		now = now.Add(30 * time.Second)
	}
	// Output:
	// replacing version 0 with 1
	// reads 5 keys, writes 0 salted
	// replacing version 1 with 2
	// reads 5 keys, writes 4 salted
}
