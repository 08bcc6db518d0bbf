package rollout

import (
	"fmt"
	"math"
	"slices"
)

// An Arm is one treatment of an experiment.
type Arm struct {
	Name   string `json:"name"`
	Weight int    `json:"weight"` // its share is Weight over the sum of all; zero gets nobody
}

// An Experiment divides all IDs among its arms. It is immutable.
type Experiment struct {
	seed  seed
	names []string
	ends  []uint64 // running totals of the weights
}

// NewExperiment returns the experiment called name. It is independent of a
// [Rollout] of the same name, which can therefore decide who takes part.
//
// Only the order of the arms and the ratios of their weights decide who gets
// which. Raising the weight of one arm takes nobody out of that arm.
func NewExperiment(name string, arms ...Arm) (*Experiment, error) {
	seed, err := newSeed("experiment", name)
	if err != nil {
		return nil, err
	}
	e := &Experiment{seed: seed}
	seen := make(map[string]bool, len(arms))
	var total uint64
	for i, arm := range arms {
		switch {
		case arm.Name == "":
			return nil, fmt.Errorf("%w: the arm at index %d has no name", ErrInvalid, i)
		case seen[arm.Name]:
			return nil, fmt.Errorf("%w: arm %q is listed twice", ErrInvalid, arm.Name)
		case arm.Weight < 0 || arm.Weight > math.MaxInt32:
			return nil, fmt.Errorf("%w: arm %q has weight %d, which is not between 0 and %d",
				ErrInvalid, arm.Name, arm.Weight, math.MaxInt32)
		}
		seen[arm.Name] = true
		if arm.Weight > 0 {
			total += uint64(arm.Weight)
			e.names, e.ends = append(e.names, arm.Name), append(e.ends, total)
		}
	}
	if total == 0 {
		return nil, fmt.Errorf("%w: experiment %q has no arm with a weight above zero", ErrInvalid, name)
	}
	return e, nil
}

// Arm returns the name of the arm that id is in.
func (e *Experiment) Arm(id string) string {
	number := e.seed.draw(id, e.ends[len(e.ends)-1])
	i, _ := slices.BinarySearch(e.ends, number+1)
	return e.names[i]
}
