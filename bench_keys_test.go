package sharding_test

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/analysis"
	"github.com/sharding/sharding/internal/keyfile"
)

// The benchmarks here take the user's keys, as docs/compare.md describes:
//
//	go test -run '^$' -bench . -keys FILE -nodes 10,50

const maxBenchNodes = 10_000

var (
	benchNodes = []int{10, 100, 1000}
	// benchKeys are the user's keys, or else a million even ones.
	benchKeys = sync.OnceValue(func() *keyfile.Tally {
		tally := keyfile.NewTally(1)
		for _, key := range testKeys(1 << 20) {
			must(0, tally.Add(key, 1))
		}
		return tally
	})
	benchSample = sync.OnceValue(func() []string { return benchKeys().Sample(1 << 20) })
)

func TestMain(m *testing.M) {
	var options keyfile.Options
	options.AddFlags(flag.CommandLine)
	path := flag.String("keys", "", "`file` of keys, with or without counts, for the strategies' benchmarks")
	flag.Func("nodes", "`counts` of nodes, separated by commas, for the strategies' benchmarks (default 10,100,1000)", parseNodeCounts)
	flag.Parse()
	log.SetFlags(0)
	if *path == "" {
		m.Run()
		return
	}
	tally := keyfile.NewTally(1)
	if err := readBenchKeys(*path, options, tally); err != nil {
		log.Fatalf("-keys %s: %v", *path, errors.Join(err, tally.Close()))
	}
	benchKeys = func() *keyfile.Tally { return tally }
	// The other benchmarks have keys of their own, and would pass for the user's.
	if bench := flag.Lookup("test.bench").Value; bench.String() == "." {
		must(0, bench.Set("^Benchmark(Locate|Replicas)$"))
	}
	m.Run()
	must(0, tally.Close())
}

func parseNodeCounts(text string) error {
	benchNodes = nil
	for field := range strings.SplitSeq(text, ",") {
		count, err := strconv.Atoi(strings.TrimSpace(field))
		if err != nil || count < 1 || count > maxBenchNodes || strings.HasPrefix(field, "0") {
			return fmt.Errorf("%q is not a count from 1 to %d, in digits alone", field, maxBenchNodes)
		}
		benchNodes = append(benchNodes, count)
	}
	return nil
}

func readBenchKeys(path string, options keyfile.Options, tally *keyfile.Tally) (err error) {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	r, err := keyfile.NewReader(file, options)
	if err != nil {
		return err
	}
	if err := r.Each(func(row keyfile.Row) error { return tally.Add(row.Key, row.Count) }); err != nil {
		return err
	}
	for _, note := range r.Notes() {
		fmt.Println("#", note) // benchstat passes over such a line
	}
	return nil
}

// timedKeys returns 65,536 of the keys, with repeats if there are fewer.
func timedKeys() *[1 << 16]string {
	sample, keys := benchSample(), new([1 << 16]string)
	for i := range keys {
		keys[i] = sample[i%len(sample)]
	}
	return keys
}

// forEachSize names its benchmarks so that benchstat can make columns of either part.
func forEachSize(b *testing.B, list []strategy, prepare func(s strategy, nodes int) func(b *testing.B)) {
	for _, s := range list {
		for _, nodes := range benchNodes {
			if s.name == "KeyRange" {
				s.build = func(members []sharding.Node, opts ...sharding.Option) (sharding.Rebalancer, error) {
					return sharding.NewKeyRange(members, sharding.SplitPoints(benchSample(), max(4096, 4*nodes)), opts...)
				}
			}
			// With -count a benchmark runs many times, and with -bench perhaps not at all.
			prepared := sync.OnceValue(func() func(*testing.B) { return prepare(s, nodes) })
			b.Run(fmt.Sprintf("strategy=%s/nodes=%d", s.name, nodes), func(b *testing.B) {
				b.ReportAllocs()
				prepared()(b)
			})
		}
	}
}

// BenchmarkLocate times each strategy. It also reports, over all the keys, the
// busiest node's load and what moves when one node joins.
func BenchmarkLocate(b *testing.B) {
	forEachSize(b, strategies, func(s strategy, nodes int) func(*testing.B) {
		layout, keys := must(s.build(numbered(nodes))), timedKeys()
		candidate := analysis.Candidate{Layout: layout, Next: must(layout.Rebalance(numbered(nodes + 1))).To}
		report := must(analysis.Run(analysis.Workload{Keys: benchKeys().All}, candidate))
		result := must(report, benchKeys().Err()).Results[0]
		return func(b *testing.B) {
			for i := uint16(0); b.Loop(); i++ {
				layout.Locate(keys[i])
			}
			b.ReportMetric(result.Before.Keys.PeakToMean, "peak/mean")
			b.ReportMetric(result.Before.Traffic.PeakToMean, "traffic-peak/mean")
			b.ReportMetric(100*result.KeysMoved, "%moved")
		}
	})
}

// BenchmarkReplicas finds 3 replicas among nodes in 4 zones.
func BenchmarkReplicas(b *testing.B) {
	forEachSize(b, replicatingStrategies, func(s strategy, nodes int) func(*testing.B) {
		zones := zoned((nodes+3)/4, (nodes+2)/4, (nodes+1)/4, nodes/4)
		layout, keys, buffer := s.replicator(zones, min(3, nodes)), timedKeys(), make([]string, 0, 3)
		return func(b *testing.B) {
			for i := uint16(0); b.Loop(); i++ {
				layout.AppendReplicas(buffer, keys[i], 3)
			}
		}
	})
}
