package sharding

import "encoding/json"

// A Node is a member of a layout: a server, a database, a worker.
type Node struct {
	ID     string  `json:"id"`               // stable identity, the only field that is hashed
	Addr   string  `json:"addr,omitempty"`   // where to reach it; may change freely
	Zone   string  `json:"zone,omitempty"`   // failure domain; nodes without one share the zone ""
	Weight float64 `json:"weight,omitempty"` // capacity relative to 1; zero means 1
}

// Nodes returns a node of weight 1 for each ID.
func Nodes(ids ...string) []Node {
	nodes := make([]Node, len(ids))
	for i, id := range ids {
		nodes[i].ID = id
	}
	return nodes
}

// A Partitioner gives every key one owner. Implementations must be safe for
// concurrent use and must always give the same answers.
type Partitioner interface {
	// Locate returns the ID of the key's owner, which is one of Nodes.
	// It must not keep key, or return a part of it: see [LocateBytes].
	Locate(key string) string
	// Nodes returns the members in a slice that the caller may change. A nil or
	// zero layout of this package has none, and is refused wherever it is given.
	Nodes() []Node
}

// A Replicator also says where the other copies of a key live.
type Replicator interface {
	Partitioner
	// AppendReplicas appends up to n distinct IDs to dst, the owner first.
	// The list for n begins with the list for n-1.
	AppendReplicas(dst []string, key string, n int) []string
}

// A Rebalancer is a layout that can be saved, compared and changed. Only this
// package implements it; write a [Partitioner] for a placement of your own.
type Rebalancer interface {
	Partitioner
	json.Marshaler
	// Fingerprint is a digest of everything that decides placement. It leaves
	// out addresses, so instances may reach the same nodes by different routes.
	Fingerprint() string
	// Rebalance plans the change to nodes, which is the whole new membership.
	// A node that stays takes the Addr, Zone and Weight given here, empty or
	// not, so start from the layout's Nodes.
	//
	// The plan's To has the receiver's type. Save it and share it: another
	// release may plan differently.
	Rebalance(nodes []Node) (*Plan, error)

	saved() savedLayout
	// owner returns the index in Nodes of the key's owner.
	owner(key string) int
	// keyHasher returns nil if keys are not hashed.
	keyHasher() *hasher
}

// A HotKeySplitter spreads the traffic of one key over several stored keys.
type HotKeySplitter interface {
	// WriteKey returns the stored key that one write to key should use.
	WriteKey(key string) string
	// AppendReadKeys appends every stored key that may hold a part of key.
	AppendReadKeys(dst []string, key string) []string
}
