//go:build go1.25

package retry_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/retry"
)

func isEOF(err error) bool { return errors.Is(err, io.EOF) }

func TestPausesGrowToTheirLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var at []float64
		err := retry.Backoff{First: time.Second, Factor: 2, Max: 3 * time.Second, Tries: 5}.Do(t.Context(), isEOF, func() error {
			at = append(at, time.Since(start).Seconds())
			return io.EOF
		})
		require.Equal(t, io.EOF, err)
		require.Equal(t, []float64{0, 1, 3, 6, 9}, at)
	})
}

func TestALastingErrorIsNotTriedAgain(t *testing.T) {
	tries := 0
	err := retry.Backoff{}.Do(t.Context(), isEOF, func() error { tries++; return io.ErrClosedPipe })
	require.Equal(t, io.ErrClosedPipe, err)
	require.Equal(t, 1, tries)
}

func TestAnEndedContextKeepsTheLastError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		backoff := retry.Backoff{First: time.Second, Jitter: true}
		err := backoff.Do(ctx, isEOF, func() error { return io.EOF })
		require.ErrorIs(t, err, io.EOF)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, context.DeadlineExceeded, backoff.Until(ctx, func() (bool, error) { return false, nil }))
	})
}

func TestUntilEndsAtAYesOrAnError(t *testing.T) {
	asked := 0
	require.NoError(t, retry.Backoff{}.Until(t.Context(), func() (bool, error) { asked++; return asked == 3, nil }))
	require.Equal(t, 3, asked)
	require.Equal(t, io.EOF, retry.Backoff{}.Until(t.Context(), func() (bool, error) { return false, io.EOF }))
}
