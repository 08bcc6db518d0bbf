package sharding

import (
	"fmt"
	"slices"
)

// An Option adjusts a new layout. One that the strategy cannot honour is an
// error. Of two options of the same kind, the later counts.
type Option struct {
	name  optionName
	apply func(*settings)
}

type optionName string

const (
	hashOption         optionName = "WithHash"
	hashTagsOption     optionName = "WithHashTags"
	virtualNodesOption optionName = "WithVirtualNodes"
	slotCountOption    optionName = "WithSlotCount"
	replicasOption     optionName = "WithReplicas"
)

// WithHash chooses the hash of any strategy but [KeyRange]. It turns hash tags
// off unless [WithHashTags] is given too.
func WithHash(h Hash) Option {
	return Option{hashOption, func(s *settings) { s.hash = &h }}
}

// WithHashTags hashes only what lies between a key's first '{' and the next
// '}', if anything does, so that "{ann}:cart" and "{ann}:orders" stay together.
// Without it only [Slots] of the default count and hash uses tags.
func WithHashTags() Option {
	return Option{hashTagsOption, func(s *settings) { s.hashTags = true }}
}

// WithVirtualNodes sets the points of a [Ring] per unit of weight, 512 by default.
func WithVirtualNodes(n int) Option {
	return Option{virtualNodesOption, func(s *settings) { s.virtualNodes = n }}
}

// WithSlotCount sets the size of a [Slots] table, 16,384 by default. Any
// other count also changes the default hash to [XXHash] and turns hash tags
// off, unless [WithHashTags] is given too.
func WithSlotCount(n int) Option {
	return Option{slotCountOption, func(s *settings) { s.slotCount = n }}
}

// WithReplicas sets the copies, the leader included, that [Slots] and
// [KeyRange] store of each partition, 1 by default.
func WithReplicas(n int) Option {
	return Option{replicasOption, func(s *settings) { s.replicas = n }}
}

// A strategy is named as in saved layouts.
type strategy string

const (
	hashModStrategy    strategy = "hashmod"
	jumpStrategy       strategy = "jump"
	rendezvousStrategy strategy = "rendezvous"
	ringStrategy       strategy = "ring"
	slotsStrategy      strategy = "slots"
	keyRangeStrategy   strategy = "keyrange"
)

const (
	defaultVirtualNodes = 512
	redisSlotCount      = 16384
)

type settings struct {
	hash         *Hash // nil leaves the choice to the strategy
	hashTags     bool
	virtualNodes int
	slotCount    int
	replicas     int
}

func newSettings(of strategy, opts []Option, accepted ...optionName) (settings, error) {
	s := settings{virtualNodes: defaultVirtualNodes, slotCount: redisSlotCount, replicas: 1}
	for _, opt := range opts {
		if opt.apply == nil {
			return s, fmt.Errorf("%w: the zero Option", ErrInvalidOption)
		}
		if !slices.Contains(accepted, opt.name) {
			return s, fmt.Errorf("%w: %s does not apply to %s", ErrInvalidOption, opt.name, of)
		}
		opt.apply(&s)
	}
	if s.hash == nil {
		return s, nil
	}
	return s, s.hash.check()
}

// hashingSettings reads the options of a strategy that hashes keys straight to nodes.
func hashingSettings(of strategy, opts []Option, alsoAccepted ...optionName) (settings, error) {
	s, err := newSettings(of, opts, append(alsoAccepted, hashOption, hashTagsOption)...)
	switch {
	case err != nil || s.hash == nil:
	case s.hash.name == CRC16.name:
		err = fmt.Errorf("%w: %s has too few values for %s", ErrInvalidOption, CRC16, of)
	case s.hash.moduloOnly && of != hashModStrategy:
		err = fmt.Errorf("%w: %s serves only hashmod and slots, not %s", ErrInvalidOption, s.hash, of)
	}
	return s, err
}

func (s settings) hasher() hasher {
	if s.hash == nil {
		return newHasher(XXHash, s.hashTags)
	}
	return newHasher(*s.hash, s.hashTags)
}

// Input beyond these limits is refused with ErrLimit before memory is spent on it.
const (
	maxNodes      = 1<<16 - 1 // tables hold node indexes in 16 bits
	maxPartitions = 1 << 20
	maxCopies     = 32 // of one partition
)

// A ring's allowance of points grows with its nodes, so that a short file
// cannot demand the largest.
const (
	pointsForAnyRing = 1 << 22
	pointsPerNode    = 1 << 11
	maxPoints        = 1 << 24
)

// Weights are rounded to billionths, so that placement needs no floating point.
const (
	weightScale = 1e9
	minWeight   = 1 / weightScale
	maxWeight   = 1e6
)

// checkCount refuses a number of things outside 1 to limit.
func checkCount(n int, things string, limit int) error {
	if n < 1 {
		return fmt.Errorf("%w: %d %s, at least 1", ErrInvalidOption, n, things)
	}
	if n > limit {
		return fmt.Errorf("%w: %d %s, at most %d", ErrLimit, n, things, limit)
	}
	return nil
}
