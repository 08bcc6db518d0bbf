// Package jump implements JumpBackHash (Otmar Ertl, 2024), a consistent hash
// that takes constant expected time and no floating point.
package jump

import (
	"math/bits"

	"github.com/sharding/sharding/internal/hashing"
)

// Bucket maps hash to one of n buckets, where n is at least 1.
//
// As buckets are added a key now and then jumps to the newest, so it rests at
// its last jump below n. Bit m of octaves says whether it jumps anywhere in
// [2^m, 2^(m+1)), and only the top octave can reach past n.
func Bucket(hash uint64, n uint32) uint32 {
	state := hash + hashing.Gamma
	first := hashing.Mix(state)
	span := uint32(1)<<bits.Len32(n-1) - 1
	octaves := uint32(first^first>>32) & span
	bucket := lastJump(octaves, first)
	for bucket >= n {
		state += hashing.Gamma
		draws := hashing.Mix(state)
		if bucket = uint32(draws) & span; bucket >= n {
			bucket = uint32(draws>>32) & span
		}
		if bucket <= span>>1 {
			return lastJump(octaves&(span>>1), first)
		}
	}
	return bucket
}

// lastJump returns the key's last jump in the highest of octaves, or 0.
func lastJump(octaves uint32, random uint64) uint32 {
	mask := uint32(uint64(1)<<bits.Len32(octaves) - 1)
	offset := uint32(random >> (bits.OnesCount32(octaves) & 1 * 32))
	return (offset | ^(mask >> 1)) & mask
}
