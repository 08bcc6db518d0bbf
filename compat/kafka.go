package compat

import (
	"encoding/binary"
	"hash/crc32"
	"hash/fnv"
	"math"

	"github.com/sharding/sharding/internal/hashing"
)

// KafkaJava returns the partition that Kafka's Java client chooses for a record
// with a key. It is also franz-go's default and librdkafka's "murmur2_random".
// Count all of the topic's partitions, available or not.
func KafkaJava(key string, partitions int) int {
	return int(murmur2(hashing.Bytes(key)) & math.MaxInt32 % count(partitions))
}

// KafkaLibrdkafka returns the partition that librdkafka's "consistent"
// partitioner chooses. Its default, "consistent_random", differs only in
// sending the empty key to a random partition.
func KafkaLibrdkafka(key string, partitions int) int {
	return int(crc32.ChecksumIEEE(hashing.Bytes(key)) % count(partitions))
}

// KafkaSarama returns the partition that sarama's default partitioner chooses.
func KafkaSarama(key string, partitions int) int {
	remainder := int32(fnv1a(key)) % int32(count(partitions))
	return int(max(remainder, -remainder))
}

// KafkaSaramaReference returns the partition that sarama's reference hash
// partitioner chooses. Despite its name, it does not agree with [KafkaJava].
func KafkaSaramaReference(key string, partitions int) int {
	return int(fnv1a(key) & math.MaxInt32 % count(partitions))
}

func fnv1a(key string) uint32 {
	h := fnv.New32a()
	_, _ = h.Write(hashing.Bytes(key)) // a hash's Write never fails
	return h.Sum32()
}

// murmur2 is the 32-bit MurmurHash2 with Kafka's seed.
func murmur2(data []byte) uint32 {
	const seed, m = 0x9747b28c, 0x5bd1e995
	step := func(h, word uint32) uint32 {
		word *= m
		return h*m ^ (word^word>>24)*m
	}

	h := seed ^ uint32(len(data))
	for ; len(data) >= 8; data = data[8:] {
		h = step(step(h, binary.LittleEndian.Uint32(data)), binary.LittleEndian.Uint32(data[4:]))
	}
	if len(data) >= 4 {
		h, data = step(h, binary.LittleEndian.Uint32(data)), data[4:]
	}
	if len(data) > 0 {
		for i, b := range data {
			h ^= uint32(b) << (8 * i)
		}
		h *= m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}
