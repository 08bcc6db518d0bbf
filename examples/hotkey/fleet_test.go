//go:build go1.25

package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunFleet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, runFleet(t.Context(), &out))
		assert.Regexp(t, `(?s)100%.*spread it:\n(  n\d  2\d% #+\n){4}It has cooled:.*100%`, out.String())
	})
}
