package sqlview

import (
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate"
)

// Without returns a keyspace in which some keys are in no slot, so that a read leaves them out. skip may be nil.
func Without(t *keyspace.Table, skip func(key string) bool) migrate.Keyspace {
	if skip == nil {
		return t
	}
	return &narrowed{t, skip}
}

// Narrowed reports whether a read leaves out keys of its own slots, which only [ByKeys] can do.
func Narrowed(scope migrate.Scope) bool {
	_, is := scope.Keyspace.(*narrowed)
	return is
}

type narrowed struct {
	*keyspace.Table
	skip func(string) bool
}

func (n *narrowed) Slot(key string) int {
	if n.skip(key) {
		return -1
	}
	return n.Table.Slot(key)
}
