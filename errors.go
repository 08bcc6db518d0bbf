package sharding

import "errors"

// Errors of layouts and plans. Each is returned wrapped, for [errors.Is], with
// the value at fault.
var (
	ErrNoNodes       = errors.New("sharding: no nodes")             // an empty membership
	ErrInvalidNode   = errors.New("sharding: invalid node")         // an empty ID, or text that is not UTF-8
	ErrDuplicateNode = errors.New("sharding: duplicate node")       // an ID given twice
	ErrUnknownNode   = errors.New("sharding: unknown node")         // an ID that is not a member, or not an owner
	ErrTooFewNodes   = errors.New("sharding: too few nodes")        // fewer nodes than copies
	ErrInvalidWeight = errors.New("sharding: invalid weight")       // out of range, or of no use to the strategy
	ErrInvalidOption = errors.New("sharding: invalid option")       // a bad option, config field or argument
	ErrInvalidRange  = errors.New("sharding: invalid range")        // slots or splits out of order or out of bounds
	ErrInvalidLoad   = errors.New("sharding: invalid load")         // a bad list of loads or sizes
	ErrInvalidKey    = errors.New("sharding: invalid key")          // one that the layout's hash cannot read
	ErrUnowned       = errors.New("sharding: unowned slots")        // a gap in a table
	ErrPinned        = errors.New("sharding: conflict with a pin")  // a pin in the way, or missing
	ErrIncompatible  = errors.New("sharding: incompatible layouts") // of different strategies or hashes
	ErrFormat        = errors.New("sharding: invalid document")     // text that is not what was saved
	ErrLimit         = errors.New("sharding: limit exceeded")       // input past a documented limit
)
