package ownership_test

import (
	"testing"

	"github.com/sharding/sharding/ownership"
	"github.com/sharding/sharding/ownership/ownershiptest"
)

func TestMemory(t *testing.T) {
	ownershiptest.Run(t, func(*testing.T, string) ownership.Store { return ownership.NewMemory() })
}
