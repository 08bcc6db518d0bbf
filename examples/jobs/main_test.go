package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/ownership"
)

func TestMain(m *testing.M) {
	if os.Getenv(nameVariable) != "" {
		main()
		return
	}
	m.Run()
}

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out))
	_, last, _ := strings.Cut(out.String(), "bee leaves")
	for _, job := range jobs {
		assert.Contains(t, last, job)
	}
	assert.Contains(t, last, "none missed, none repeated")
}

func TestTheLedgerRefusesAnOldOwnerAndNoticesARepeat(t *testing.T) {
	l := &ledger{runs: map[string][]Run{}}
	require.NoError(t, l.Record(Run{Job: "backup", Grant: ownership.Grant{Token: 2}}, nil))
	assert.ErrorIs(t, l.Record(Run{Job: "backup", Grant: ownership.Grant{Token: 1}}, nil), ownership.ErrStaleToken)
	require.NoError(t, l.Record(Run{Job: "backup", Grant: ownership.Grant{Token: 2}}, nil))
	_, err := l.audit()
	assert.ErrorContains(t, err, "run 1 of backup")
}
