package main

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
)

func TestNoWriteIsLost(t *testing.T) {
	var out strings.Builder
	require.NoError(t, newDemo(2000).Run(t.Context(), &out))
	require.Contains(t, out.String(), "Another takes over")
	require.Contains(t, out.String(), "No write was lost")
}

func TestLostWriteFails(t *testing.T) {
	demo := newDemo(100)
	demo.Put = func(_ context.Context, tx *migrate.MemoryTx, key, value string) error {
		if key == "user:7" {
			return nil
		}
		return tx.Put(key, value)
	}
	require.ErrorContains(t, demo.Run(t.Context(), io.Discard), "lost write: user:7")
}

func TestReturningKeyFails(t *testing.T) {
	demo := newDemo(100)
	demo.Delete = func(context.Context, *migrate.MemoryTx, string) error { return nil }
	require.ErrorContains(t, demo.Run(t.Context(), io.Discard), "deleted key is back")
}
