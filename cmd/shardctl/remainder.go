package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding"
)

func modulo(nodes []sharding.Node, slots int, options []sharding.Option) (*sharding.Slots, error) {
	rule, err := sharding.NewHashMod(nodes, options...)
	if err != nil {
		return nil, err
	}
	return rule.ToSlots(slots)
}

func remod(_ context.Context, _ *cluster, from sharding.Rebalancer, args []string) (sharding.Rebalancer, error) {
	return editBase(from, "slots", func(slots *sharding.Slots) (sharding.Rebalancer, error) {
		nodes, err := parseNodes(args, from.Nodes())
		if err != nil {
			return nil, err
		}
		for i, node := range nodes {
			if indexOf(from.Nodes(), node.ID) >= 0 && indexOf(slots.Nodes(), node.ID) < 0 {
				return nil, then(fmt.Errorf("node %s is set aside for isolated keys", name(node.ID)),
					"Nothing was changed. Leave it out, and it keeps them; or first return them with shardctl rejoin.")
			}
			nodes[i].Weight = 0 // a remainder gives each the same
		}
		options, err := hashOptions(hashOf(slots))
		if err != nil {
			return nil, err
		}
		return modulo(nodes, len(nodes), options)
	})
}

// hashOf names a table's hash, which is built in, or it could not have been loaded.
func hashOf(slots *sharding.Slots) (hash string, tags bool) {
	function, _, _ := strings.Cut(slots.Scheme(), "/")
	return strings.CutSuffix(function, "+tags")
}

// remainderRule returns the nodes in order if a layout is hash % n, and otherwise nil.
func remainderRule(layout sharding.Rebalancer) []string {
	slots, ok := baseOf(layout).(*sharding.Slots)
	if !ok {
		return nil
	}
	owners, n := ownersOf(slots), len(slots.Nodes())
	if n < 2 || len(owners)%n != 0 || !slices.Equal(owners[n:], owners[:len(owners)-n]) ||
		len(slices.Compact(slices.Sorted(slices.Values(owners[:n])))) < n {
		return nil
	}
	return owners[:n]
}

// showRule spells out the first numbers, where a list that was sorted as text has s10 for 2.
func (a *app) showRule(verb string, layout sharding.Rebalancer) {
	rule := remainderRule(layout)
	if rule == nil {
		return
	}
	var numbers []string
	for i, id := range rule {
		if i < 3 || i == len(rule)-1 {
			numbers = append(numbers, fmt.Sprintf("%d is %s", i, name(id)))
		} else if i == 3 {
			numbers = append(numbers, "...")
		}
	}
	hash, _ := hashOf(baseOf(layout).(*sharding.Slots))
	a.say("The rule %s %s(key) %% %d, where %s.", verb, hash, len(rule), strings.Join(numbers, ", "))
}

func (a *app) showChangeOfRule(plan *sharding.Plan) {
	if before := remainderRule(plan.From); before != nil && remainderRule(plan.To) == nil {
		a.say("A key's node will no longer be a remainder, as it is of %% %d. shardctl remod keeps it one.", len(before))
	}
	a.showRule("will be", plan.To)
}

// suggestTwoSteps looks for a quicker way than a move for each of very many pairs of nodes.
func (a *app) suggestTwoSteps(plan *sharding.Plan, moves int) {
	const many = 20_000
	if moves <= many {
		return
	}
	a.say("This takes %s, one for each pair of nodes, and so may take hours.", count(moves, "move"))
	if via, fewer := intermediateSize(len(remainderRule(plan.From)), len(remainderRule(plan.To))); via > 0 && fewer < moves/2 {
		a.say("A remod to the first %d nodes, and then to all, takes about %s, but copies most rows twice.", via, count(fewer, "move"))
	}
}

// intermediateSize returns the divisor of to by way of which % from becomes % to in the fewest
// moves, and those moves. It has at least nine tenths of the nodes, so that the rows fit.
func intermediateSize(from, to int) (via, moves int) {
	for n := max(from*9/10, 1); from > 0 && n < to; n++ {
		if to%n != 0 {
			continue
		}
		pairs := n // of nodes that share keys: the least common multiple
		for pairs%from != 0 {
			pairs += n
		}
		if via == 0 || pairs+to < moves {
			via, moves = n, pairs+to
		}
	}
	return via, moves
}
