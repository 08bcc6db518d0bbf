// Package rollout decides which IDs get a feature, or which arm of an
// experiment, from a hash alone. Nothing is stored, and every process on every
// architecture and release gives the same answer.
//
// Answers under different names are independent of each other, and of where
// any layout places the ID.
package rollout

import (
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/internal/hashing"
)

// ErrInvalid is wrapped by every error of this package.
var ErrInvalid = errors.New("rollout: invalid argument")

const (
	stepsPerPercent = 100
	allSteps        = 100 * stepsPerPercent
	// stepTolerance forgives floating-point error, as in 0.1 + 0.2.
	stepTolerance = 1e-6
)

// A Rollout includes a fixed share of all IDs. It is immutable. The zero value
// includes nobody.
type Rollout struct {
	seed  seed
	steps uint64
}

// New returns the rollout called name, at a percentage from 0 to 100 in steps
// of 0.01. It includes every ID that the same name includes at a lower percentage.
func New(name string, percent float64) (*Rollout, error) {
	seed, err := newSeed("rollout", name)
	if err != nil {
		return nil, err
	}
	steps := math.Round(percent * stepsPerPercent)
	if math.IsNaN(steps) || steps < 0 || steps > allSteps {
		return nil, fmt.Errorf("%w: percentage %v is not between 0 and 100", ErrInvalid, percent)
	}
	if math.Abs(percent*stepsPerPercent-steps) > stepTolerance {
		return nil, fmt.Errorf("%w: percentage %v is not a multiple of 0.01", ErrInvalid, percent)
	}
	return &Rollout{seed: seed, steps: uint64(steps)}, nil
}

// Includes reports whether id is in the rollout.
func (r *Rollout) Includes(id string) bool {
	return r.seed.draw(id, allSteps) < r.steps
}

// A seed selects one of many independent hashes. How it is made and how it
// draws are frozen: docs/reference/rollout.md specifies both.
type seed uint64

func newSeed(kind, name string) (seed, error) {
	if name == "" {
		return 0, fmt.Errorf("%w: the %s's name is empty", ErrInvalid, kind)
	}
	return seed(xxhash.Sum64String(kind + ":" + name)), nil
}

// draw gives id a number below n. It scales the hash instead of taking a
// remainder, so an ID keeps its relative position whatever n is.
func (s seed) draw(id string, n uint64) uint64 {
	number, _ := bits.Mul64(hashing.Mix(xxhash.Sum64String(id)^uint64(s)), n)
	return number
}
