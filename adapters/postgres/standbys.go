package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// standbysSQL lists the physical standbys: those that are connected, and those
// for which a slot is kept. Without pg_read_all_stats only a slot shows how far one is.
// An archiver, which replays nothing and flushes only whole segments, is none.
const standbysSQL = `
	SELECT coalesce('slot ' || slot_name, concat_ws(' at ', quote_literal(application_name), host(client_addr))) AS name,
		coalesce(flush_lsn, restart_lsn, CASE WHEN state IS NOT NULL THEN '0/0'::pg_lsn END) AS flushed, replay_lsn, replay_lag,
		pid IS NOT NULL AS connected
	FROM pg_stat_replication FULL JOIN pg_replication_slots ON active_pid = pid
	WHERE slot_type IS DISTINCT FROM 'logical' AND temporary IS NOT true AND (pid IS NOT NULL OR restart_lsn IS NOT NULL)
		AND state IS DISTINCT FROM 'backup' AND coalesce(application_name, '') NOT IN ('pg_basebackup', 'pg_receivewal', 'barman_receive_wal')
		AND (write_lsn IS NULL OR replay_lsn IS NOT NULL)`

// AwaitStandbys implements [migrate.Replicated]. A standby that is away counts
// if it leaves during the wait or, in format 2, if it has a replication slot.
func (s *Store) AwaitStandbys(ctx context.Context) error {
	known, err := s.check(ctx)
	if err != nil {
		return err
	}
	var goal string
	if err := s.pool.QueryRow(ctx, `SELECT pg_current_wal_flush_lsn()::text`).Scan(&goal); err != nil {
		return wrap(err)
	}
	behind := map[string]bool{}
	err = poll(ctx, func() (bool, error) {
		rows, _ := s.pool.Query(ctx, `SELECT name, bool_and(flushed >= $1::text::pg_lsn) FROM (`+standbysSQL+`) standbys
			WHERE connected OR $2 GROUP BY name`, goal, known.Format == latestFormat)
		var name string
		var level *bool
		_, err := pgx.ForEachRow(rows, []any{&name, &level}, func() error {
			switch {
			case level == nil && known.Format == latestFormat: // the first release asked for no such right
				return fmt.Errorf("%w: the mover cannot see how far standby %s is; GRANT pg_read_all_stats to its role", ErrSettings, name)
			case level == nil || *level:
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
	return wrap(err)
}

// StandbyLag implements [migrate.Replicated], by the delay of replay that the standbys last reported.
func (s *Store) StandbyLag(ctx context.Context) (time.Duration, error) {
	var seconds float64
	err := s.pool.QueryRow(ctx, `SELECT coalesce(extract(epoch FROM max(replay_lag)), 0)::float8
		FROM (`+standbysSQL+`) standbys WHERE replay_lsn < pg_current_wal_flush_lsn()`).Scan(&seconds)
	return time.Duration(seconds * float64(time.Second)), wrap(err)
}
