package sharding

import "math/bits"

// A modulus takes true remainders by multiplying, as division is several times
// slower on many processors.
type modulus struct{ n, inverse uint64 }

func newModulus(n int) modulus {
	return modulus{n: uint64(n), inverse: ^uint64(0) / uint64(n)}
}

// reduce returns x % n.
func (m modulus) reduce(x uint64) int {
	quotient, _ := bits.Mul64(x, m.inverse) // exact, or one too low
	remainder := x - quotient*m.n
	// Subtracting n too often wraps to a huge number; min needs no branch.
	return int(min(remainder, remainder-m.n))
}
