package analysis_test

import (
	"fmt"
	"log"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/analysis"
)

func ExampleRun() {
	layout := must(sharding.NewSlots(sharding.Nodes("a", "b", "c", "d")))
	// In a service, this is detector.Report().
	hot := sharding.HotReport{Rate: 10000, Keys: []sharding.HotKey{{Key: "post:7", Rate: 4000}, {Key: "post:9", Rate: 200}}}

	report, err := analysis.Run(analysis.FromReport(hot), analysis.Candidate{Layout: layout})
	if err != nil {
		log.Fatal(err)
	}
	result := report.Results[0]
	fmt.Printf("the busiest node has %.2f times its share\n", result.Before.Traffic.PeakToMean)
	fmt.Printf("salting %v gives %.2f\n", result.Salting.Keys, result.Salting.Traffic.PeakToMean)
	// Output:
	// the busiest node has 2.18 times its share
	// salting [{post:7 4}] gives 1.06
}
