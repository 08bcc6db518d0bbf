package table

import "math/big"

// Contiguous returns the first table of a Slots layout: each node leads one run.
func Contiguous(nodes []Node, partitions, copies int) *Table {
	total := new(big.Int)
	for _, n := range nodes {
		total.Add(total, new(big.Int).SetUint64(n.Weight))
	}
	t, sum := new(Table), new(big.Int)
	for i, n := range nodes {
		sum.Add(sum, new(big.Int).SetUint64(n.Weight))
		end := new(big.Int).Mul(sum, big.NewInt(int64(2*partitions)))
		end.Add(end, total).Quo(end, total).Rsh(end, 1)
		for t.Len() < int(end.Int64()) {
			t.Append(successors(i, len(nodes), copies)...)
		}
	}
	return t
}

// RoundRobin returns the first table of a KeyRange layout: node i % n leads partition i.
func RoundRobin(nodes []Node, partitions, copies int) *Table {
	t := new(Table)
	for p := range partitions {
		t.Append(successors(p, len(nodes), copies)...)
	}
	return t
}

func successors(first, nodes, copies int) []uint16 {
	owners := make([]uint16, copies)
	for i := range owners {
		owners[i] = uint16((first + i) % nodes)
	}
	return owners
}
