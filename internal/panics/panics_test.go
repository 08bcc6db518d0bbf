package panics

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestResultPassesThrough(t *testing.T) {
	assert.NoError(t, Catch(func() error { return nil }))
	assert.Same(t, io.EOF, Catch(func() error { return io.EOF }))
}

func explode() error { panic("boom") }

func TestPanicKeepsItsValueAndStack(t *testing.T) {
	err := Catch(explode)
	assert.ErrorContains(t, err, "panic: boom")
	assert.ErrorContains(t, err, "panics.explode")
	assert.ErrorIs(t, Catch(func() error { panic(io.EOF) }), io.EOF)
	assert.Error(t, Catch(func() error { panic(nil) }))
}
