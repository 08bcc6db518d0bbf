package rollout_test

import (
	"fmt"
	"log"

	"github.com/sharding/sharding/rollout"
)

func ExampleRollout() {
	for _, percent := range []float64{5, 73.13, 73.14, 100} {
		checkout, err := rollout.New("new-checkout", percent)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(percent, checkout.Includes("user:42"))
	}
	// Output:
	// 5 false
	// 73.13 false
	// 73.14 true
	// 100 true
}

func ExampleExperiment() {
	button, err := rollout.NewExperiment("button",
		rollout.Arm{Name: "control", Weight: 80},
		rollout.Arm{Name: "green", Weight: 10},
		rollout.Arm{Name: "large", Weight: 10},
	)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(button.Arm("user:42"))
	// Output: control
}
