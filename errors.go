package sharding

import "errors"

// Errors of layouts and plans. Each is returned wrapped, for [errors.Is], with
// the value at fault.
var (
	ErrNoNodes       = errors.New("sharding: no nodes")
	ErrInvalidNode   = errors.New("sharding: invalid node")
	ErrDuplicateNode = errors.New("sharding: duplicate node")
	ErrUnknownNode   = errors.New("sharding: unknown node")
	ErrTooFewNodes   = errors.New("sharding: too few nodes")
	ErrInvalidWeight = errors.New("sharding: invalid weight")
	ErrInvalidOption = errors.New("sharding: invalid option")
	ErrInvalidRange  = errors.New("sharding: invalid range")
	ErrInvalidLoad   = errors.New("sharding: invalid load")
	ErrUnowned       = errors.New("sharding: unowned slots")
	ErrPinned        = errors.New("sharding: conflict with a pin")
	ErrIncompatible  = errors.New("sharding: incompatible layouts")
	ErrFormat        = errors.New("sharding: invalid document")
	ErrLimit         = errors.New("sharding: limit exceeded")
)
