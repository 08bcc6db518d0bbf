// Package compat puts keys exactly where other systems put them: Redis Cluster,
// Kafka, Cassandra, Elasticsearch, Akka, libmemcached, nginx and go-redis.
// docs/reference/compat.md gives the version of each that is matched.
//
// The layouts are immutable, and no lookup allocates.
//
// A function that takes a count of partitions, shards or buckets panics unless
// the count is from 1 to 2³¹-1, as division by zero does. There is no right
// answer to give, and a made-up one would misroute silently.
//
// Elasticsearch, Akka and Scala hash Java strings. Their functions read the key
// as UTF-8, and each invalid byte as U+FFFD.
package compat

import (
	"errors"
	"fmt"
	"math"
)

// ErrInvalid is wrapped by the error for any bad argument. Where package
// sharding has a sentinel for the fault, such as ErrDuplicateNode,
// the error wraps that too.
var ErrInvalid = errors.New("compat: invalid argument")

func invalid(fault error, format string, args ...any) error {
	return fmt.Errorf("%w: %w: %s", ErrInvalid, fault, fmt.Sprintf(format, args...))
}

// count converts n to the width in which the other systems compute.
func count(n int) uint32 {
	if uint(n-1) >= math.MaxInt32 {
		panic(countError(n))
	}
	return uint32(n)
}

// A countError delays formatting until it is printed, which lets count inline.
type countError int

func (e countError) Error() string {
	return fmt.Sprintf("compat: count %d is not from 1 to %d", int(e), math.MaxInt32)
}

// floorMod is the remainder of x by a positive n that is never negative.
func floorMod(x, n int) int {
	remainder := x % n
	if remainder < 0 {
		return remainder + n
	}
	return remainder
}
