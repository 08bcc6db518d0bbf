package hotkeys

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/topology"
)

// noteFormat is that of both notes.
const noteFormat = 1

// A versioned is the part that all notes share.
type versioned struct {
	Format int `json:"format"`
}

// editNote decodes a note, which may be missing, and swaps it back if edit reports a
// change. It starts again when another instance gets in first.
func editNote[T any](ctx context.Context, notes topology.Notes, name string, edit func(*T) (changed bool)) (note T, err error) {
	conflict := func(err error) bool { return errors.Is(err, topology.ErrConflict) }
	err = retry.Backoff{First: time.Millisecond, Factor: 2, Jitter: true}.Do(ctx, conflict, func() error {
		data, version, err := notes.Note(ctx, name)
		if err != nil {
			return err
		}
		if note, err = decodeNote[T](data); err != nil {
			return fmt.Errorf("%w note %q: %w", ErrInvalid, name, err)
		}
		if !edit(&note) {
			return nil
		}
		if data, err = json.Marshal(note); err != nil {
			return err
		}
		return notes.SwapNote(ctx, name, version, data)
	})
	return note, err
}

func decodeNote[T any](data []byte) (note T, err error) {
	if len(data) == 0 {
		data = fmt.Appendf(nil, `{"format": %d}`, noteFormat)
	}
	var header versioned
	if err := json.Unmarshal(data, &header); err != nil {
		return note, err
	}
	if header.Format != noteFormat {
		return note, fmt.Errorf("format %d is from a later release", header.Format)
	}
	err = json.Unmarshal(data, &note)
	return note, err
}
