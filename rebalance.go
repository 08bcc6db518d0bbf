package sharding

// A Plan is the difference between two layouts.
type Plan struct{ From, To Rebalancer }
