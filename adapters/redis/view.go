package redis

import (
	"context"
	"fmt"
	"slices"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding/migrate"
)

// View implements [migrate.Guard]. The function may send any number of commands
// that read keys of the slots. Scan returns only such keys and, as always in
// Redis, may repeat one. A view is not a snapshot.
func (s *Store) View(ctx context.Context, scope migrate.Scope, fn func(Tx) error) error {
	before, err := s.fences(ctx, scope)
	if err != nil {
		return err
	}
	for i, fence := range before {
		if !fence.State.Admits() {
			return fmt.Errorf("%w: slot %d is %v", migrate.ErrFenced, scope.Slots[i], fence)
		}
	}
	result := s.withTx(func(ctx context.Context, cmds []goredis.Cmder) error { return s.read(ctx, scope, cmds) }, fn)

	// Fences never go back, so equal ones held throughout.
	after, err := s.fences(ctx, scope)
	if err != nil {
		return err
	}
	if !slices.Equal(before, after) {
		return fmt.Errorf("%w: a fence changed during the view", migrate.ErrFenced)
	}
	return result
}

func (s *Store) read(ctx context.Context, scope migrate.Scope, cmds []goredis.Cmder) error {
	commands, err := s.commands(ctx)
	if err != nil {
		return failAll(cmds, err)
	}
	var scans []*goredis.ScanCmd
	for _, cmd := range cmds {
		if scan, ok := cmd.(*goredis.ScanCmd); ok && cmd.Name() == "scan" {
			scans = append(scans, scan)
			continue
		}
		if !commands.readOnly(cmd.Name()) {
			return failAll(cmds, fmt.Errorf("%w: %q may write, and a view only reads", ErrUnsupported, cmd.Name()))
		}
		if _, err := s.checkedKeys(ctx, commands, cmd, scope); err != nil {
			return failAll(cmds, err)
		}
	}
	err = s.transact(ctx, cmds)
	for _, scan := range scans {
		keys, cursor := scan.Val()
		scan.SetVal(within(scope, keys), cursor)
	}
	return err
}
