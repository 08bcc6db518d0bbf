// Search finds cars by color under a local index and under global ones, and
// counts the shards that each read and write touches.
package main

import (
	"context"
	"fmt"
	"io"
	"iter"
	"log"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/query"
)

const carCount = 1000

type car struct{ Color string }

// A step's run returns the number of cars that it wrote or found.
type step struct {
	name string
	run  func(ctx context.Context, cars *query.Index[car]) (int, error)
}

var steps = []step{
	{"add a teal car", paint("car:new", "teal")},
	{"paint a red car yellow", paint("car:7", "yellow")},
	{"find teal", find("teal")},
	{"find red", find("red")},
	{"find colors from t to v", func(ctx context.Context, cars *query.Index[car]) (int, error) {
		return count(cars.FindRange(ctx, "t", "w"))
	}},
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	nodes := sharding.Nodes("s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8")
	byHash, err := sharding.NewRendezvous(nodes)
	if err != nil {
		return err
	}
	byRange, err := sharding.NewKeyRange(nodes, []string{"c", "g", "k", "o", "s", "w", "y"})
	if err != nil {
		return err
	}

	cells := make([][]string, len(steps))
	for _, terms := range []sharding.Partitioner{nil, byHash, byRange} {
		shards := newCluster(query.AllNodes(byHash))
		cars, err := newIndex(shards, byHash, terms)
		if err != nil {
			return err
		}
		if err := stock(ctx, cars); err != nil {
			return err
		}
		for i, step := range steps {
			shards.countTouched()
			n, err := step.run(ctx, cars)
			if err != nil {
				return err
			}
			if terms == nil {
				cells[i] = []string{step.name, fmt.Sprint(n)}
			} else if cells[i][1] != fmt.Sprint(n) {
				return fmt.Errorf("%s: the local index gave %s cars, and a global one %d", step.name, cells[i][1], n)
			}
			cells[i] = append(cells[i], fmt.Sprint(shards.countTouched()))
		}
	}

	fmt.Fprintf(out, "Shards touched, of %d that hold %d cars:\n\n", len(nodes), carCount)
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\tcars\tlocal\tglobal by hash\tglobal by range")
	for _, row := range cells {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	fmt.Fprintln(table, "\nA local index makes writes cheap. A global one makes narrow searches cheap.")
	return table.Flush()
}

// newIndex returns a local index if terms is nil.
func newIndex(shards *cluster, rows, terms sharding.Partitioner) (*query.Index[car], error) {
	cfg := query.IndexConfig[car]{
		Rows:    shards,
		Entries: shards,
		Terms:   func(c car) []string { return []string{c.Color} },
	}
	if terms == nil {
		return query.NewLocalIndex(rows, cfg)
	}
	return query.NewGlobalIndex(rows, terms, cfg)
}

// stock adds cars of common colors, and a single violet one.
func stock(ctx context.Context, cars *query.Index[car]) error {
	colors := []string{"black", "blue", "red", "silver", "white"}
	for i := 1; i < carCount; i++ {
		if err := cars.Put(ctx, fmt.Sprint("car:", i), car{colors[i%len(colors)]}); err != nil {
			return err
		}
	}
	return cars.Put(ctx, "car:0", car{"violet"})
}

func paint(key, color string) func(context.Context, *query.Index[car]) (int, error) {
	return func(ctx context.Context, cars *query.Index[car]) (int, error) {
		return 1, cars.Put(ctx, key, car{color})
	}
}

func find(color string) func(context.Context, *query.Index[car]) (int, error) {
	return func(ctx context.Context, cars *query.Index[car]) (int, error) {
		return count(cars.Find(ctx, color))
	}
}

func count(rows iter.Seq2[query.Row[car], error]) (n int, err error) {
	for _, err := range rows {
		if err != nil {
			return 0, err
		}
		n++
	}
	return n, nil
}
