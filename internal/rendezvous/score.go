// Package rendezvous picks the node with the highest weighted score for a key.
// The scores are frozen, and docs/reference/placement.md specifies them.
package rendezvous

import "math/bits"

// score is a node's draw for a key. It uses only 32-bit operations that AVX2
// has, and depends on all 64 bits of both the key and the node's seed.
func score(key uint64, seedLow, seedHigh uint32) uint32 {
	x := (uint32(key) ^ seedLow) * 0x7feb352d
	x ^= x >> 15
	return (x + (uint32(key>>32) ^ seedHigh)) * 0x846ca68b
}

// logTable[i] is log2(1 + i/256) with 24 fractional bits.
var logTable = func() (table [257]uint64) {
	for i := range 256 {
		x := uint64(256+i) << 23 // 31 fractional bits
		for range 24 {
			// Squaring doubles the logarithm, which brings out its next bit.
			x = x * x >> 31
			bit := x >> 32
			table[i] = table[i]<<1 | bit
			x >>= bit
		}
	}
	table[256] = 1 << 24
	return table
}()

// cost is -log2((score+1) / 2^32) with 48 fractional bits. It falls strictly
// as score rises, so among equal weights the highest score costs least.
func cost(score uint32) uint64 {
	x := uint64(score) + 1
	exponent := bits.Len64(x) - 1
	fraction := uint32(x << (32 - exponent))
	segment, within := fraction>>24, uint64(fraction&(1<<24-1))
	low, high := logTable[segment], logTable[segment+1]
	return uint64(32-exponent)<<48 - low<<24 - (high-low)*within
}

// A candidate is a node and its exact cost for one key.
type candidate struct {
	node   int
	cost   uint64
	weight uint64
}

// beats reports whether a has the lower cost per weight, or else the lower index.
func (a candidate) beats(b candidate) bool {
	aHigh, aLow := bits.Mul64(a.cost, b.weight)
	bHigh, bLow := bits.Mul64(b.cost, a.weight)
	if aHigh != bHigh {
		return aHigh < bHigh
	}
	if aLow != bLow {
		return aLow < bLow
	}
	return a.node < b.node
}
