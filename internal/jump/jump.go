// Package jump implements JumpBackHash (Otmar Ertl, 2024), a consistent hash
// that takes constant expected time and no floating point.
//
// As buckets are added a key now and then jumps to the newest, so it rests at
// its last jump below n. Bit m of its "octaves" says whether it jumps anywhere
// in [2^m, 2^(m+1)), and only the top octave can reach past n.
package jump

import (
	"math/bits"

	"github.com/sharding/sharding/internal/hashing"
)

// Buckets maps hashes to a number of buckets.
type Buckets struct {
	n    uint32
	span uint32 // a bit for each octave that starts below n
	// highest describes the top octave of every set of octaves. Looking it up
	// is quicker than counting bits, on amd64 processors of the baseline level.
	highest []octave
}

type octave struct {
	start, mask uint16
	shift       uint32 // which half of the first draw places the jump
}

// New returns n buckets, from 1 to 65,536.
func New(n int) Buckets {
	b := Buckets{n: uint32(n), span: 1<<bits.Len(uint(n-1)) - 1}
	b.highest = make([]octave, b.span+1)
	for octaves := uint32(1); octaves <= b.span; octaves++ {
		start := uint16(1) << (bits.Len32(octaves) - 1)
		b.highest[octaves] = octave{start: start, mask: start - 1, shift: uint32(bits.OnesCount32(octaves) % 2 * 32)}
	}
	return b
}

// Guess returns the bucket of hash, or else a number that is too large for
// one. Unlike Bucket it is small enough to inline.
func (b *Buckets) Guess(hash uint64) int {
	return int(b.lastJump(hashing.Mix(hash+hashing.Gamma), b.span))
}

// Bucket returns the bucket of hash.
func (b *Buckets) Bucket(hash uint64) int {
	state := hash + hashing.Gamma
	first := hashing.Mix(state)
	bucket := b.lastJump(first, b.span)
	for bucket >= b.n {
		state += hashing.Gamma
		draws := hashing.Mix(state)
		if bucket = uint32(draws) & b.span; bucket >= b.n {
			bucket = uint32(draws>>32) & b.span
		}
		if bucket <= b.span>>1 {
			return int(b.lastJump(first, b.span>>1))
		}
	}
	return int(bucket)
}

// lastJump returns the key's last jump within the octaves of span, or 0.
func (b *Buckets) lastJump(first uint64, span uint32) uint32 {
	o := &b.highest[uint32(first^first>>32)&span]
	return uint32(o.start | uint16(first>>(o.shift&63))&o.mask)
}
