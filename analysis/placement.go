package analysis

import (
	"cmp"
	"fmt"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/batch"
)

// A placement adds up what one layout puts on each of its nodes.
type placement struct {
	layout        sharding.Partitioner
	ids           []string
	indexOf       map[string]int
	shares        []float64 // of the total weight
	keys, traffic []float64
}

func newPlacement(layout sharding.Partitioner) (*placement, error) {
	var nodes []sharding.Node
	if layout != nil {
		nodes = layout.Nodes()
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("%w: the layout is nil or a zero value", ErrInvalid)
	}
	p := &placement{layout: layout, indexOf: map[string]int{}, shares: weightShares(nodes)}
	p.keys, p.traffic = make([]float64, len(nodes)), make([]float64, len(nodes))
	for i, node := range nodes {
		p.ids, p.indexOf[node.ID] = append(p.ids, node.ID), i
	}
	return p, nil
}

func weightShares(nodes []sharding.Node) []float64 {
	shares := make([]float64, len(nodes))
	for i, node := range nodes {
		shares[i] = cmp.Or(node.Weight, 1)
	}
	total := sum(shares)
	for i := range shares {
		shares[i] /= total
	}
	return shares
}

func sum(amounts []float64) (total float64) {
	for _, amount := range amounts {
		total += amount
	}
	return total
}

// add places a batch, and leaves each key's node in owners.
func (p *placement) add(b *keyBatch, owners []uint32) error {
	if ids, _ := batch.BuiltIn(p.layout, b.keys, owners, b.hashes[:len(owners)]); ids == nil {
		for i, key := range b.keys {
			id := p.layout.Locate(key)
			node, known := p.indexOf[id]
			if !known {
				return fmt.Errorf("%w: %T located %.80q on %q, outside its Nodes", ErrInvalid, p.layout, key, id)
			}
			owners[i] = uint32(node)
		}
	}
	for i, node := range owners {
		p.keys[node]++
		p.traffic[node] += b.traffic[i]
	}
	return nil
}

// addRest spreads the traffic of unlisted keys as the layout spreads hashes.
func (p *placement) addRest(rest float64) {
	base := unpinned(p.layout)
	if ring, ok := base.(*sharding.Ring); ok {
		for id, share := range ring.Shares() {
			p.traffic[p.indexOf[id]] += rest * share
		}
		return
	}
	nodes := base.Nodes()
	for i, share := range weightShares(nodes) {
		p.traffic[p.indexOf[nodes[i].ID]] += rest * share
	}
}

func unpinned(layout sharding.Partitioner) sharding.Partitioner {
	if pinned, ok := layout.(*sharding.Pinned); ok {
		return pinned.Base()
	}
	return layout
}

// busiest returns the node with the most for its share, and that ratio.
func (p *placement) busiest(amounts []float64) (node int, peakToMean float64) {
	for i, amount := range amounts {
		if amount/p.shares[i] > amounts[node]/p.shares[node] {
			node = i
		}
	}
	return node, share(amounts[node]/p.shares[node], sum(amounts))
}

func share(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return part / whole
}

func (p *placement) balance(amounts []float64) Balance {
	b := Balance{Nodes: make(map[string]float64, len(p.ids))}
	for i, id := range p.ids {
		b.Nodes[id] = amounts[i]
	}
	_, b.PeakToMean = p.busiest(amounts)
	return b
}

func (p *placement) load() Load { return Load{Keys: p.balance(p.keys), Traffic: p.balance(p.traffic)} }
