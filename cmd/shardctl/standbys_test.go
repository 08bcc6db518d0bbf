package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

func TestStandbysAreThoseOfANodesServer(t *testing.T) {
	a := &app{dsn: "mysql://app:secret@{addr}?timeout=1s", standbys: "DB1=r1:3307, db1:3306=r2:3306\ndb2:3306=r3:3306,"}
	standbys, err := a.standbyDSNs()
	require.NoError(t, err)
	assert.Equal(t, []string{"mysql://app:secret@r1:3307/shop?timeout=1s", "mysql://app:secret@r2:3306/shop?timeout=1s"},
		standbys(sharding.Node{ID: "a", Addr: "db1:3306/shop"}))
	assert.Empty(t, standbys(sharding.Node{ID: "b", Addr: "db1:3307/shop"}))

	for _, a.standbys = range []string{"db1", "db1=", "db1/shop=r1/shop", "db1=app:secret@r1"} {
		_, err := a.openEngine()
		assert.ErrorContains(t, err, "pairs of servers", a.standbys)
	}
	a.dsn, a.standbys = "postgres://app@{addr}", "db1=r1"
	_, err = a.openEngine()
	assert.ErrorContains(t, err, "only for MySQL")
}
