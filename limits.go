package sharding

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
