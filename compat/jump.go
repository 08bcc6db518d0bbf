package compat

// Jump returns the bucket that Lamping and Veach's jump consistent hash gives a
// key, for data that it has already placed. sharding.Jump is a different, faster
// function. Guava's consistentHash differs from this one on rare keys.
func Jump(key uint64, buckets int) int {
	limit := int64(count(buckets))
	var bucket, next int64
	for next < limit {
		bucket = next
		key = key*2862933555777941757 + 1
		// The paper rounds the quotient before it multiplies, and so must we.
		next = int64(float64(bucket+1) * float64(1<<31/float64(key>>33+1)))
	}
	return int(bucket)
}
