// Package feed turns a value that can be read again and again into the stream
// of its newer versions.
package feed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
)

// A Source is a saved, versioned value of type V.
type Source[V any] struct {
	Read   func(ctx context.Context) ([]byte, error)
	Decode func(data []byte) (value V, version uint64, err error)
	Wait   func(ctx context.Context) // until it is worth reading again, or ctx ends

	ErrNotFound error // from Read; no failure until a value has been seen
	ErrRewound  error // wrapped when the value changes and its version does not rise
}

// Watch yields each newer value until ctx ends. It yields a lasting failure
// once, not at every read.
func (s Source[V]) Watch(ctx context.Context) iter.Seq2[V, error] {
	return func(yield func(V, error) bool) {
		w := watcher[V]{Source: s}
		failure := ""
		for ; ctx.Err() == nil; s.Wait(ctx) {
			value, newer, err := w.poll(ctx)
			if ctx.Err() != nil {
				return
			}
			previous := failure
			if failure = ""; err != nil {
				failure = err.Error()
			}
			if (newer || err != nil && failure != previous) && !yield(value, err) {
				return
			}
		}
	}
}

type watcher[V any] struct {
	Source[V]
	data    []byte // of the last value yielded
	version uint64
}

func (w *watcher[V]) poll(ctx context.Context) (value V, newer bool, err error) {
	var none V
	data, err := w.Read(ctx)
	switch {
	case w.version == 0 && errors.Is(err, w.ErrNotFound):
		return none, false, nil
	case err != nil:
		return none, false, err
	case w.version > 0 && bytes.Equal(data, w.data):
		return none, false, nil
	}
	value, version, err := w.Decode(data)
	switch {
	case err != nil:
		return none, false, err
	case version <= w.version:
		return none, false, fmt.Errorf("%w: the document changed, but its version is %d; it takes effect with a version above %d",
			w.ErrRewound, version, w.version)
	}
	w.data, w.version = data, version
	return value, true, nil
}
