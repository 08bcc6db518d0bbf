// Package seeded gives property tests a random source that can be replayed.
package seeded

import (
	"cmp"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
)

// Seed returns SHARDING_SEED, or 1 if that is not set, and logs it.
func Seed(t testing.TB) uint64 {
	t.Helper()
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SHARDING_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatalf("SHARDING_SEED: %v", err)
	}
	t.Logf("SHARDING_SEED=%d", seed)
	return seed
}

// Rand returns a source started from [Seed].
func Rand(t testing.TB) *rand.Rand {
	t.Helper()
	return rand.New(rand.NewPCG(Seed(t), 0))
}
