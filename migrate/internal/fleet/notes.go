package fleet

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/topology"
)

// ReadNote decodes a note into value, which it leaves alone if there is no such note, or the store keeps none.
func (fl *Fleet) ReadNote(ctx context.Context, name string, value any) (version uint64, err error) {
	notes, ok := fl.Topology.(topology.Notes)
	if !ok {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, fl.Config.CallTimeout)
	defer cancel()
	var data []byte
	err = calls.Retry(ctx, func() (err error) {
		data, version, err = notes.Note(ctx, name)
		return err
	})
	if err == nil && len(data) > 0 {
		err = json.Unmarshal(data, value)
	}
	if err != nil {
		return 0, fmt.Errorf("migrate: reading the note %q: %w", name, err)
	}
	return version, nil
}

// SwapNote replaces a note of the given version. It does nothing if the store keeps no notes.
func (fl *Fleet) SwapNote(ctx context.Context, name string, version uint64, value any) error {
	notes, ok := fl.Topology.(topology.Notes)
	if !ok {
		return nil
	}
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, fl.Config.CallTimeout)
	defer cancel()
	return notes.SwapNote(ctx, name, version, data)
}
