// Compare shows, over your own keys, how evenly each strategy spreads them and
// how many move when the nodes change.
//
//	go run ./examples/compare -keys keys.txt -from a,b,c -to a,c,d,e -svg chart.svg
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/sharding/sharding"
)

type config struct {
	keysPath, from, to, svgPath string
	count                       int
}

func main() {
	var cfg config
	flag.StringVar(&cfg.keysPath, "keys", "", "UTF-8 `file` with a key on each line; blank lines and surrounding space are dropped")
	flag.IntVar(&cfg.count, "count", 200000, "keys to generate if there is no file")
	flag.StringVar(&cfg.from, "from", "10", "`nodes` before: a count, or IDs separated by commas")
	flag.StringVar(&cfg.to, "to", "11", "`nodes` after")
	flag.StringVar(&cfg.svgPath, "svg", "", "`file` to write a chart to")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q: name a file of keys with -keys", flag.Arg(0))
	}
	if err := run(cfg, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

type result struct {
	Strategy string
	sharding.Comparison
}

func run(cfg config, out io.Writer) error {
	from, err := parseNodes(cfg.from)
	if err != nil {
		return fmt.Errorf("-from: %w", err)
	}
	to, err := parseNodes(cfg.to)
	if err != nil {
		return fmt.Errorf("-to: %w", err)
	}
	keys, err := loadKeys(cfg.keysPath, cfg.count)
	if err != nil {
		return err
	}
	results, err := compare(keys, from, to)
	if err != nil {
		return err
	}

	title := fmt.Sprintf("%d keys, from %s to %s nodes", len(keys), describeNodes(cfg.from, from), describeNodes(cfg.to, to))
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s\nstrategy\tpeak/mean before\tpeak/mean after\tkeys moved\n", title)
	for _, r := range results {
		fmt.Fprintf(table, "%s\t%.3f\t%.3f\t%.1f%%\n", r.Strategy, r.Before.PeakToMean, r.After.PeakToMean, 100*r.Fraction())
	}
	if err := table.Flush(); err != nil || cfg.svgPath == "" {
		return err
	}
	return writeChart(cfg.svgPath, title, results)
}

func compare(keys []string, from, to []sharding.Node) ([]result, error) {
	const rangesPerNode = 16
	var results []result
	for _, s := range []struct {
		name  string
		build func() (sharding.Rebalancer, error)
	}{
		{"HashMod", func() (sharding.Rebalancer, error) { return sharding.NewHashMod(from) }},
		{"Jump", func() (sharding.Rebalancer, error) { return sharding.NewJump(from) }},
		{"Rendezvous", func() (sharding.Rebalancer, error) { return sharding.NewRendezvous(from) }},
		{"Ring", func() (sharding.Rebalancer, error) { return sharding.NewRing(from) }},
		{"Slots", func() (sharding.Rebalancer, error) { return sharding.NewSlots(from) }},
		{"KeyRange", func() (sharding.Rebalancer, error) {
			return sharding.NewKeyRange(from, sharding.SplitPoints(keys, rangesPerNode*len(from)))
		}},
	} {
		layout, err := s.build()
		if err != nil {
			return nil, fmt.Errorf("-from: %w", err)
		}
		plan, err := layout.Rebalance(to)
		if err != nil {
			return nil, fmt.Errorf("-to: %w", err)
		}
		results = append(results, result{s.name, sharding.Compare(plan.From, plan.To, slices.Values(keys))})
	}
	return results, nil
}
