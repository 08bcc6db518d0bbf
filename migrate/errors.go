package migrate

import "errors"

var (
	// ErrFenced means that a fence refused an operation and that no part of it
	// took effect. A store must never return it when something may have.
	ErrFenced = errors.New("migrate: refused by a fence")
	// ErrScheme means that a store was fenced for another hash or slot count.
	ErrScheme = errors.New("migrate: store uses another slot scheme")
	// ErrWrongSlot means that a guarded call touched a key outside its slot.
	ErrWrongSlot = errors.New("migrate: key is outside the guarded slot")
)
