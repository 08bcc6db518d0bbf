// Quickstart places a key on one of three nodes, and plans the arrival of a fourth.
package main

import (
	"fmt"
	"log"

	"github.com/sharding/sharding"
)

func main() {
	layout, err := sharding.NewSlots(sharding.Nodes("db1", "db2", "db3"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("user:42 lives on", layout.Locate("user:42"))
	plan, err := layout.Rebalance(sharding.Nodes("db1", "db2", "db3", "db4"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan)
}
