package shardsql

import (
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/sqltable"
)

// TopologyConfig configures a [Topology]. The zero value works.
type TopologyConfig struct {
	// Cluster tells apart the clusters that share a database; "" means "default".
	Cluster string
	// Options are passed to [sharding.Unmarshal], for a custom hash.
	Options []sharding.Option
	// Timeout limits each request; 0 means 5 seconds.
	Timeout time.Duration
	// PollInterval is how often Watch looks for a change; 0 means a second. A
	// call that a fence refuses does not wait for it.
	PollInterval time.Duration
}

// A Topology is a topology store in a table of an SQL database, as an adapter's
// OpenTopology returns it. The database may be one of the cluster's nodes, and
// the first write creates the table. Close it when done.
type Topology = sqltable.Topology
