package compat_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sharding/sharding/compat"
)

// awkwardKeys are empty, invalid UTF-8, outside the basic plane, and 1 MB long.
var awkwardKeys = []string{"", "\xff\x00\xc3", "a😀é{", strings.Repeat("😀\xffabc", 1<<17)}

var indexFuncs = map[string]func(key string, n int) int{
	"KafkaJava":            compat.KafkaJava,
	"KafkaLibrdkafka":      compat.KafkaLibrdkafka,
	"KafkaSarama":          compat.KafkaSarama,
	"KafkaSaramaReference": compat.KafkaSaramaReference,
	"Akka":                 compat.Akka,
	"Elasticsearch":        func(key string, n int) int { return compat.Elasticsearch(key, n, n) },
	"Jump":                 func(key string, n int) int { return compat.Jump(uint64(len(key)), n) },
}

func TestKafkaVectors(t *testing.T) {
	checkCounts(t, "kafka.tsv", "java_", compat.KafkaJava)
	checkCounts(t, "kafka.tsv", "crc32_", compat.KafkaLibrdkafka)
	checkCounts(t, "kafka.tsv", "sarama_", compat.KafkaSarama)
	checkCounts(t, "kafka.tsv", "saramaref_", compat.KafkaSaramaReference)
}

func TestElasticsearchVectors(t *testing.T) {
	checkCounts(t, "elasticsearch.tsv", "mod_", indexFuncs["Elasticsearch"])
	checkColumns(t, "elasticsearch.tsv", "legacy_", func(key, counts string) string {
		shards, routingShards, _ := strings.Cut(counts, "_")
		return strconv.Itoa(compat.Elasticsearch(key, atoi(t, shards), atoi(t, routingShards)))
	})
}

func TestElasticsearchRoutingShards(t *testing.T) {
	for shards, want := range map[int]int{
		1: 1024, 2: 1024, 3: 768, 5: 640, 12: 768, 30: 960, 100: 800, 512: 1024, 513: 1026, 600: 1200, 1024: 2048,
	} {
		assert.Equal(t, want, compat.ElasticsearchRoutingShards(shards), "%d shards", shards)
	}
}

func TestAkkaAndScalaVectors(t *testing.T) {
	checkCounts(t, "akka.tsv", "shard_", compat.Akka)
	checkHashes(t, "scala.tsv", "murmurhash3", compat.ScalaMurmurHash3)
	checkHashes(t, "scala.tsv", "murmurhash_old", compat.ScalaMurmurHash)
}

func TestJumpVectors(t *testing.T) {
	checkCounts(t, "jump.tsv", "paper_", func(key string, n int) int {
		return compat.Jump(binary.BigEndian.Uint64([]byte(key)), n)
	})
}

func TestEachInvalidByteIsAReplacementCharacterToJava(t *testing.T) {
	const invalid, replaced = "a\xff\xe2\x82", "a\ufffd\ufffd\ufffd"
	assert.Equal(t, compat.Akka(replaced, math.MaxInt32), compat.Akka(invalid, math.MaxInt32))
	assert.Equal(t, compat.Elasticsearch(replaced, 1<<30, 1<<30), compat.Elasticsearch(invalid, 1<<30, 1<<30))
	assert.Equal(t, compat.ScalaMurmurHash3(replaced), compat.ScalaMurmurHash3(invalid))
	assert.Equal(t, compat.ScalaMurmurHash(replaced), compat.ScalaMurmurHash(invalid))
}

func TestAnImpossibleCountPanicsAndIsNamed(t *testing.T) {
	tooMany := math.MaxInt32
	tooMany++ // wraps on 32-bit machines, and is as impossible there
	for _, n := range []int{0, -1, math.MinInt, tooMany} {
		message := fmt.Sprintf("compat: count %d is not from 1 to 2147483647", n)
		for name, index := range indexFuncs {
			assert.PanicsWithError(t, message, func() { index("key", n) }, name)
		}
		assert.Panics(t, func() { compat.ElasticsearchRoutingShards(n) })
	}
	assert.PanicsWithError(t, "compat: 7 routing shards are not a multiple of 5 shards",
		func() { compat.Elasticsearch("key", 5, 7) })
}

func TestFunctionsTakeAnyKeyWithoutAllocating(t *testing.T) {
	for _, key := range awkwardKeys {
		for name, index := range indexFuncs {
			var got int
			assert.Zero(t, testing.AllocsPerRun(2, func() { got = index(key, 12) }), name)
			assert.True(t, got >= 0 && got < 12, "%s gave %d", name, got)
		}
		assert.Zero(t, testing.AllocsPerRun(2, func() {
			compat.CassandraToken(key)
			compat.ScalaMurmurHash3(key)
			compat.ScalaMurmurHash(key)
		}))
	}
}
