package lanes_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/sharding/sharding/lanes"
)

type Payment struct {
	Account string
	Cents   int
}

func accountOf(p Payment) string { return p.Account }

func ExamplePool() {
	ctx := context.Background()
	payments := []Payment{{"ann", 500}, {"bob", 70}, {"ann", -200}, {"bob", 5}, {"ann", -300}}
	var mu sync.Mutex // guards the map; different accounts run in parallel
	history := map[string][]int{}
	save := func(_ context.Context, batch []Payment) error {
		mu.Lock()
		defer mu.Unlock()
		for _, p := range batch {
			history[p.Account] = append(history[p.Account], p.Cents)
		}
		return nil
	}

	pool, err := lanes.New(ctx, lanes.Config{Lanes: 8, BatchSize: 500}, accountOf, save)
	if err != nil {
		log.Fatal(err)
	}
	for _, p := range payments {
		if pool.Submit(ctx, p) != nil {
			break // the pool has stopped, and Close says why
		}
	}
	if err := pool.Close(); err != nil {
		log.Fatal(err)
	}

	fmt.Println(history)
	// Output: map[ann:[500 -200 -300] bob:[70 5]]
}

func ExampleNewMerging() {
	ctx := context.Background()
	cfg := lanes.Config{Lanes: 1, Delay: time.Minute}
	save := func(_ context.Context, batch []Payment) error {
		fmt.Println(batch)
		return nil
	}

	sum := func(earlier, later Payment) Payment {
		return Payment{earlier.Account, earlier.Cents + later.Cents}
	}
	pool, err := lanes.NewMerging(ctx, cfg, accountOf, sum, save)
	if err != nil {
		log.Fatal(err)
	}
	for _, p := range []Payment{{"ann", 500}, {"bob", 70}, {"ann", -200}} {
		if pool.Submit(ctx, p) != nil {
			break
		}
	}
	if err := pool.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: [{ann 300} {bob 70}]
}

// An import fails at its third row, and a second run resumes there.
func ExamplePool_Checkpoint() {
	ctx := context.Background()
	rows := []Payment{{"ann", 1}, {"ann", 2}, {"ann", 3}, {"ann", 4}}
	outage := true
	save := func(_ context.Context, batch []Payment) error {
		if outage && batch[0].Cents == 3 {
			outage = false
			return errors.New("database is down")
		}
		fmt.Println("saved", batch)
		return nil
	}

	var done int64
	for range 2 {
		pool, err := lanes.New(ctx, lanes.Config{BatchSize: 1}, accountOf, save)
		if err != nil {
			log.Fatal(err)
		}
		for _, row := range rows[done:] {
			if pool.Submit(ctx, row) != nil {
				break
			}
		}
		err = pool.Close()
		done += pool.Checkpoint() // each pool counts from zero
		fmt.Println(done, "done:", err)
	}
	// Output:
	// saved [{ann 1}]
	// saved [{ann 2}]
	// 2 done: lanes: batch that begins with item 3: database is down
	// saved [{ann 3}]
	// saved [{ann 4}]
	// 4 done: <nil>
}
