package query_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/query"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func ExampleMultiGet() {
	ctx := context.Background()
	layout := must(sharding.NewKeyRange(sharding.Nodes("a-l", "m-z"), []string{"m"}))
	fetch := func(_ context.Context, node string, _ []string) (map[string]int, error) {
		if node == "m-z" {
			return nil, errDown
		}
		return map[string]int{"ann": 31}, nil
	}

	keys := []string{"ann", "zoe", "bob"}
	results, err := query.MultiGet(ctx, query.Config{}, layout, keys, fetch)
	for i, result := range results {
		fmt.Println(keys[i], result.Value, result.Found, result.Err)
	}
	fmt.Println(err)
	// Output:
	// ann 31 true <nil>
	// zoe 0 false query: node "m-z": down
	// bob 0 false <nil>
	// query: partial result: node "m-z": down
}

func ExampleScatter() {
	ctx := context.Background()
	layout := must(sharding.NewRing(sharding.Nodes("a", "b")))
	countRows := func(_ context.Context, node string) (int, error) {
		if node == "b" {
			return 0, errDown
		}
		return 12, nil
	}

	replies, err := query.Scatter(ctx, query.Config{Partial: true}, query.AllNodes(layout), countRows)
	var partial *query.PartialError
	if errors.As(err, &partial) {
		fmt.Println("missing:", partial.Failed)
	} else if err != nil {
		log.Fatal(err)
	}
	fmt.Println(replies)
	// Output:
	// missing: map[b:down]
	// [{a 12}]
}

func ExampleAggregate() {
	type sales struct{ total, count int }
	ctx, nodes := context.Background(), []string{"a", "b"}
	salesByColor := func(_ context.Context, node string) (map[string]sales, error) {
		return map[string]map[string]sales{"a": {"red": {100, 1}}, "b": {"red": {900, 3}}}[node], nil
	}

	byColor, err := query.Aggregate(ctx, query.Config{}, nodes, salesByColor, func(a, b sales) sales {
		return sales{a.total + b.total, a.count + b.count}
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("mean:", byColor["red"].total/byColor["red"].count)
	// Output: mean: 250
}

func ExampleSorted() {
	type order struct{ ID int }
	ctx, nodes := context.Background(), []string{"a", "b"}
	stored := map[string][]order{"a": {{1}, {4}, {5}}, "b": {{2}, {3}}}
	fetchOrders := func(_ context.Context, node string, from *int, limit int) ([]order, error) {
		rows := slices.DeleteFunc(slices.Clone(stored[node]), func(o order) bool { return from != nil && o.ID < *from })
		return rows[:min(limit, len(rows))], nil
	}

	orders := query.Sorted[order, int]{
		Fetch:   fetchOrders, // SELECT ... WHERE id >= $from ORDER BY id LIMIT $limit
		Key:     func(o order) int { return o.ID },
		Compare: cmp.Compare[int],
	}
	for cursor := ""; ; {
		page, next, err := orders.Page(ctx, query.Config{}, nodes, cursor, 2)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(page)
		if cursor = next; cursor == "" {
			break
		}
	}
	// Output:
	// [{1} {2}]
	// [{3} {4}]
	// [{5}]
}

func ExampleIndex() {
	ctx := context.Background()
	layout := must(sharding.NewRing(sharding.Nodes("a", "b", "c")))
	store := connection{newDatabase(), reliable} // yours; examples/search has a whole one

	byColor, err := query.NewGlobalIndex(layout, layout, query.IndexConfig[string]{
		Rows:    store,
		Entries: store,
		Terms:   func(color string) []string { return []string{color} },
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := byColor.Put(ctx, "car:7", "red"); err != nil {
		log.Fatal(err)
	}
	for row, err := range byColor.Find(ctx, "red") {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(row.Key)
	}
	// Output: car:7
}
