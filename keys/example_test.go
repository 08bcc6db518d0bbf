package keys_test

import (
	"fmt"
	"log"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/keys"
)

// As text, "9" sorts after "65". Encoded, ages fall into their bands.
func Example() {
	bands, err := sharding.NewKeyRange(
		sharding.Nodes("minors", "adults", "seniors"),
		[]string{keys.Int(18), keys.Int(65)},
	)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(bands.Locate(keys.Int(9)))                      // minors
	fmt.Println(bands.Locate(keys.Int(65) + keys.Text("Noor"))) // seniors
	// Output:
	// minors
	// seniors
}

func ExampleIntText() {
	orders, err := sharding.NewKeyRange(sharding.Nodes("old", "new"), []string{keys.IntText(1_000_000)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(orders.Locate(keys.IntText(42))) // old
	// Output:
	// old
}

func ExampleTime() {
	month := func(m time.Month) string { return keys.Time(time.Date(2026, m, 1, 0, 0, 0, 0, time.UTC)) }
	months, err := sharding.NewKeyRange(sharding.Nodes("jan", "feb", "mar"), []string{month(2), month(3)})
	if err != nil {
		log.Fatal(err)
	}
	for r := range months.Scan(month(1), month(3)) {
		fmt.Println(r.Owner)
	}
	// Output:
	// jan
	// feb
}

func ExampleDecoder() {
	key := keys.Text("Oslo") + keys.Float(-3.5)

	d := keys.NewDecoder(key)
	city, degrees := d.Text(), d.Float()
	if err := d.Finish(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(city, degrees)
	// Output: Oslo -3.5
}

func ExampleCompound() {
	layout, err := sharding.NewHashMod(sharding.Nodes("a", "b", "c"))
	if err != nil {
		log.Fatal(err)
	}
	posted := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

	post := keys.Compound{Partition: keys.Int(42), Sort: keys.Time(posted)}
	node, stored := layout.Locate(post.Partition), post.Key()

	// All of user 42's posts are on that node, in time order, in this range.
	start, end := keys.PrefixRange(keys.Compound{Partition: post.Partition}.Key())

	fmt.Println(node, start <= stored && stored < end)
	// Output: c true
}

func ExampleBuckets() {
	buckets, err := keys.NewBuckets(4)
	if err != nil {
		log.Fatal(err)
	}
	layout, err := sharding.NewKeyRange(sharding.Nodes("a", "b"), buckets.Splits())
	if err != nil {
		log.Fatal(err)
	}
	noon := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	fmt.Println("write to", layout.Locate(buckets.Key(noon, "order-1")))

	for start, end := range buckets.Ranges(noon, noon.Add(time.Hour)) {
		for r := range layout.Scan(start, end) {
			fmt.Println("read range", r.Index, "on", r.Owner)
		}
	}
	// Output:
	// write to b
	// read range 0 on a
	// read range 1 on b
	// read range 2 on a
	// read range 3 on b
}
