// Package topologytest holds the tests that every [topology.Store] must pass.
package topologytest

import (
	"testing"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/topologytest"
	"github.com/sharding/sharding/topology"
)

// Run tests the empty stores that open returns. Each must pass opts to [topology.Unmarshal].
func Run(t *testing.T, open func(t *testing.T, opts ...sharding.Option) topology.Store) {
	topologytest.Run(t, open)
}
