package sharding_test

import (
	"fmt"
	"log"

	"github.com/sharding/sharding"
)

// Scheduled jobs are divided among a cluster with no coordinator. Every node
// has the whole schedule and the list of members, in any order, and runs the
// jobs that it owns. When a node leaves, only its jobs move.
//
// While nodes disagree about the members, a job that is moving may run twice or
// miss a turn. Make jobs idempotent, or have each run claim its name and
// scheduled time under a unique key in a database.
func Example_scheduledJobs() {
	due := []string{"backup", "billing", "cleanup", "digest", "reindex", "report"}

	// tick is what each node does when its timer fires.
	tick := func(self string, members []string) {
		layout, err := sharding.NewRendezvous(sharding.Nodes(members...))
		if err != nil {
			log.Fatal(err)
		}
		var mine []string
		for _, job := range due {
			if layout.Locate(job) == self {
				mine = append(mine, job)
			}
		}
		fmt.Println(self, "runs", mine)
	}

	tick("n1", []string{"n1", "n2", "n3"})
	tick("n2", []string{"n2", "n3", "n1"})
	tick("n3", []string{"n3", "n1", "n2"})

	fmt.Println("n3 leaves")
	tick("n1", []string{"n1", "n2"})
	tick("n2", []string{"n2", "n1"})
	// Output:
	// n1 runs [billing cleanup digest report]
	// n2 runs [backup]
	// n3 runs [reindex]
	// n3 leaves
	// n1 runs [billing cleanup digest report]
	// n2 runs [backup reindex]
}
