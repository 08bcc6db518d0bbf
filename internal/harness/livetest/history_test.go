package livetest

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A request reads a key or writes it. No value is empty, so "" stands for an
// absent key, and writing it is a delete.
type request struct {
	key   string
	write bool
	value string
}

// registers models a store: each key holds the value last written.
var registers = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		if r := input.(request); r.write {
			return true, r.value
		}
		return output == state, state
	},
}

// unlinearizable returns the keys whose operations cannot be shown to have
// happened in some order that respects real time.
func unlinearizable(history []porcupine.Operation) (keys []string) {
	byKey := map[string][]porcupine.Operation{}
	for _, op := range history {
		key := op.Input.(request).key
		byKey[key] = append(byKey[key], op)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if porcupine.CheckOperationsTimeout(registers, byKey[key], time.Minute) != porcupine.Ok {
			keys = append(keys, key)
		}
	}
	return keys
}

func requireLinearizable(t *testing.T, history []porcupine.Operation) {
	t.Helper()
	keys := unlinearizable(history)
	for _, op := range history {
		if len(keys) > 0 && op.Input.(request).key == keys[0] {
			t.Logf("%v to %v: %+v returned %q", time.Duration(op.Call), time.Duration(op.Return), op.Input, op.Output)
		}
	}
	require.Empty(t, keys, "these keys' histories are not linearizable")
}

func TestCheckerFindsLostWritesAndRevivedKeys(t *testing.T) {
	write := func(key, value string, call, end int64) porcupine.Operation {
		return porcupine.Operation{Input: request{key, true, value}, Output: "", Call: call, Return: end}
	}
	read := func(key, value string, call, end int64) porcupine.Operation {
		return porcupine.Operation{Input: request{key: key}, Output: value, Call: call, Return: end}
	}
	assert.Equal(t, []string{"lost", "revived", "stale"}, unlinearizable([]porcupine.Operation{
		write("lost", "a", 1, 2), read("lost", "", 3, 4),
		write("revived", "a", 1, 2), write("revived", "", 3, 4), read("revived", "a", 5, 6),
		write("stale", "a", 1, 2), write("stale", "b", 3, 4), read("stale", "a", 5, 6),
		write("racing", "a", 1, 2), write("racing", "b", 3, 6), read("racing", "a", 4, 5),
	}))
}
