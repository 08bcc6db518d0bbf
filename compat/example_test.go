package compat_test

import (
	"encoding/binary"
	"fmt"
	"log"
	"strings"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/compat"
)

// Kafka's clients disagree, so choose the one that the producers use.
func Example() {
	fmt.Println(compat.KafkaJava("foobar", 12))            // 6
	fmt.Println(compat.KafkaLibrdkafka("foobar", 12))      // 5
	fmt.Println(compat.KafkaSarama("foobar", 12))          // 0
	fmt.Println(compat.KafkaSaramaReference("foobar", 12)) // 8
	// Output:
	// 6
	// 5
	// 0
	// 8
}

func ExampleFunc() {
	layout, err := compat.NewFunc(sharding.Nodes("p0", "p1", "p2"), compat.KafkaJava)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(layout.Locate("foobar"))
	// Output: p0
}

func ExampleElasticsearch() {
	const shards = 5
	fmt.Println(compat.Elasticsearch("doc-4", shards, compat.ElasticsearchRoutingShards(shards))) // created by 7.0 to 9.3
	fmt.Println(compat.Elasticsearch("doc-4", shards, shards))                                    // created by 9.4 or later
	// Output:
	// 2
	// 1
}

func ExampleParseClusterNodes() {
	const reply = `
1111111111111111111111111111111111111111 192.0.2.1:6379@16379 myself,master - 0 0 1 connected 0-8191
2222222222222222222222222222222222222222 192.0.2.2:6379@16379 master - 0 0 2 connected 8192-16383
3333333333333333333333333333333333333333 192.0.2.3:6379@16379 master - 0 0 0 connected
`
	slots, err := compat.ParseClusterNodes(strings.NewReader(reply))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(slots.Slot("foo"), slots.Locate("foo"))

	plan, err := slots.Rebalance(slots.Nodes()) // fills the master that has no slots
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.0f%% of the slots move\n", 100*plan.Fraction())
	// Output:
	// 12182 2222222222222222222222222222222222222222
	// 33% of the slots move
}

func ExampleCassandra() {
	ring, err := compat.NewCassandra(sharding.Nodes("a", "b", "c"), map[string][]int64{
		"a": {-6e18}, "b": {0}, "c": {6e18},
	})
	if err != nil {
		log.Fatal(err)
	}
	// PRIMARY KEY ((sensor, day), time), where sensor is text and day is an int.
	key, err := compat.AppendCassandraKey(nil, []byte("sensor-1"), binary.BigEndian.AppendUint32(nil, 20260301))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ring.AppendReplicas(nil, string(key), 2))
	// Output: [a b]
}

func ExampleKetama() {
	ring, err := compat.NewKetama([]sharding.Node{
		{ID: "small", Addr: "cache1.example.com:11211"},
		{ID: "large", Addr: "cache2.example.com:11211", Weight: 3},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ring.Locate("user:42"))
	// Output: small
}

func ExampleNginx() {
	ring, err := compat.NewNginx([]sharding.Node{
		{ID: "app1", Addr: "192.0.2.1:8080"},           // server 192.0.2.1:8080;
		{ID: "app2", Addr: "unix:app.sock", Weight: 2}, // server unix:app.sock weight=2;
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ring.Locate("/index.html"))
	// Output: app2
}

func ExampleGoRedisRing() {
	ring, err := compat.NewGoRedisRing(sharding.Nodes("shard1", "shard2", "shard3"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ring.Locate("{user:42}:cart"), ring.Locate("user:42"))
	// Output: shard2 shard2
}
