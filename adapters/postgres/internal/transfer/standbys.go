package transfer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// AwaitStandbys implements [migrate.Replicated]. A standby that is away counts
// if it leaves during the wait, or has a replication slot.
func (s *Store) AwaitStandbys(ctx context.Context) error {
	if _, err := s.db.Check(ctx); err != nil {
		return err
	}
	goal, err := s.standbysGoal(ctx)
	if goal == "" {
		return err
	}
	behind := map[string]bool{}
	err = polling.Until(ctx, func() (bool, error) {
		rows, _ := s.db.Pool.Query(ctx, `SELECT name, bool_and(flushed >= $1::text::pg_lsn) FROM (`+pgdb.StandbysSQL+`) standbys
			GROUP BY name`, goal)
		var name string
		var level *bool
		_, err := pgx.ForEachRow(rows, []any{&name, &level}, func() error {
			switch {
			case level == nil:
				return fmt.Errorf("%w: the mover cannot see how far standby %s is; GRANT pg_read_all_stats to its role", sqlschema.ErrSettings, name)
			case *level:
				delete(behind, name)
			default:
				behind[name] = true
			}
			return nil
		})
		return len(behind) == 0, err
	})
	if err != nil && len(behind) > 0 {
		err = fmt.Errorf("waiting for standby %s: %w", strings.Join(slices.Sorted(maps.Keys(behind)), " and "), err)
	}
	return pgdb.Wrap(err)
}

// StandbyLag implements [migrate.Replicated], by the delay of replay that the standbys last reported.
func (s *Store) StandbyLag(ctx context.Context) (time.Duration, error) {
	goal, err := s.standbysGoal(ctx)
	if goal == "" {
		return 0, err
	}
	var seconds float64
	err = s.db.Pool.QueryRow(ctx, `SELECT coalesce(extract(epoch FROM max(replay_lag)), 0)::float8
		FROM (`+pgdb.StandbysSQL+`) standbys WHERE replay_lsn < $1::text::pg_lsn`, goal).Scan(&seconds)
	return time.Duration(seconds * float64(time.Second)), pgdb.Wrap(err)
}

// standbysGoal returns the end of the log, or "" if there is no standby. A
// service that replicates its storage instead may be unable to tell where that is.
func (s *Store) standbysGoal(ctx context.Context) (goal string, err error) {
	var followed bool
	if err = s.db.Pool.QueryRow(ctx, `SELECT EXISTS (`+pgdb.StandbysSQL+`)`).Scan(&followed); followed {
		err = s.db.Pool.QueryRow(ctx, `SELECT pg_current_wal_flush_lsn()::text`).Scan(&goal)
	}
	return goal, pgdb.Wrap(err)
}
