package migrate_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sharding/sharding/migrate"
)

func TestEachCallerHasItsOwnWordsForARemedy(t *testing.T) {
	unadopted := migrate.RemedyAdopt.Errorf("%w: table %q has old rows", migrate.ErrUnprepared, "call Store.Adopt")
	err := errors.Join(fmt.Errorf("first: %w", unadopted), migrate.RemedyRecover.Errorf("second: %w", migrate.ErrBusy))
	shell := migrate.Wording{migrate.RemedyAdopt: "run adopt"}

	assert.ErrorIs(t, err, migrate.ErrUnprepared)
	assert.Equal(t, migrate.RemedyAdopt, migrate.RemedyOf(err))
	assert.ErrorContains(t, err, "has old rows (call Store.Adopt)")
	assert.Equal(t, `first: migrate: store does not match the topology: table "call Store.Adopt" has old rows (run adopt)
second: migrate: another mover is at work`, shell.Explain(err))

	p := migrate.Problem{Kind: migrate.KindUnready, Detail: "old rows", Cure: "adopt them", Remedy: migrate.RemedyAdopt}
	assert.Equal(t, "unready: old rows; adopt them (call Store.Adopt)", p.String())
	assert.Equal(t, "unready: old rows; adopt them (run adopt)", p.Describe(shell))
}
