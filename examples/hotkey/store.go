package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/sharding/sharding"
)

// A store stands in for a sharded database of counters.
type store struct {
	layout   sharding.Partitioner
	counters map[string]map[string]int // by node, then key
	load     map[string]int            // requests by node

	salts        []byte // the saved table
	saltsVersion uint64
}

func newStore(layout sharding.Partitioner) *store {
	s := &store{layout: layout, counters: map[string]map[string]int{}, load: map[string]int{}}
	for _, node := range layout.Nodes() {
		s.counters[node.ID] = map[string]int{}
	}
	return s
}

func (s *store) get(key string) int { return s.counters[s.layout.Locate(key)][key] }

func (s *store) add(key string, n int) {
	node := s.layout.Locate(key)
	s.counters[node][key] += n
	s.load[node]++
}

// move folds one counter into another. Across real nodes this takes two
// writes; docs/reference/hot-keys.md shows how to make them safe to repeat.
func (s *store) move(from, to string) {
	s.add(to, s.get(from))
	delete(s.counters[s.layout.Locate(from)], from)
}

func (s *store) saveSalts(_ context.Context, from, to *sharding.Salts) error {
	if s.saltsVersion != from.Version() {
		return fmt.Errorf("the saved salts are at version %d, not %d", s.saltsVersion, from.Version())
	}
	data, err := json.Marshal(to)
	if err != nil {
		return err
	}
	s.salts, s.saltsVersion = data, to.Version()
	return nil
}

func (s *store) printLoad(out io.Writer) {
	total := 0
	for _, writes := range s.load {
		total += writes
	}
	for _, node := range s.layout.Nodes() {
		percent := 100 * s.load[node.ID] / total
		fmt.Fprintf(out, "  %s %3d%% %s\n", node.ID, percent, strings.Repeat("#", percent))
	}
}
