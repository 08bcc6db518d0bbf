package sharding_test

import (
	"fmt"
	"strings"

	"github.com/sharding/sharding"
)

type byRegion struct{ europe, rest sharding.Partitioner }

func (r byRegion) Locate(key string) string {
	if strings.HasPrefix(key, "eu:") {
		return r.europe.Locate(key)
	}
	return r.rest.Locate(key)
}

func (r byRegion) Nodes() []sharding.Node { return append(r.europe.Nodes(), r.rest.Nodes()...) }

// A Partitioner of your own, which keeps European keys on European nodes.
func ExamplePartitioner() {
	layout := byRegion{
		europe: must(sharding.NewRing(sharding.Nodes("paris", "berlin"))),
		rest:   must(sharding.NewRing(sharding.Nodes("ohio"))),
	}
	open := func(node sharding.Node) (string, error) { return "the client of " + node.ID, nil }
	router := must(sharding.NewRouter(layout, open, nil))
	fmt.Println(router.Route("eu:user:42"))
	fmt.Println(router.Route("us:user:42"))
	// Output:
	// the client of berlin
	// the client of ohio
}
