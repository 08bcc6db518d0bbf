package transfer

import (
	"context"
	"fmt"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
)

// A standby has caught up when it shows the primary's heartbeat, a time that only rises.
// That needs no privilege and no GTIDs, but replicas must commit in the primary's order.
const (
	writeHeartbeat = `INSERT INTO sharding_pulse VALUES (true, utc_timestamp(6))
		ON DUPLICATE KEY UPDATE sent = greatest(utc_timestamp(6), sent + INTERVAL 1 MICROSECOND)`
	readHeartbeat = `SELECT coalesce(timestampdiff(MICROSECOND, '2000-01-01', max(sent)), 0),
		coalesce(timestampdiff(MICROSECOND, max(sent), utc_timestamp(6)), 0) FROM sharding_pulse`
)

// AwaitStandbys implements [migrate.Replicated] for those in [Config.Standbys].
func (s *Store) AwaitStandbys(ctx context.Context) error {
	if len(s.db.Standbys) == 0 {
		return nil
	}
	if _, err := s.db.Pool.ExecContext(ctx, writeHeartbeat); err != nil {
		return mydb.Wrap(err)
	}
	wanted, _, err := heartbeatOf(ctx, s.db.Pool)
	if err != nil {
		return err
	}
	for i, standby := range s.db.Standbys {
		err := polling.Until(ctx, func() (bool, error) {
			shown, err := shownBy(ctx, standby)
			return shown >= wanted, err
		})
		if err != nil {
			return fmt.Errorf("mysql: waiting for standby %d of %d: %w", i+1, len(s.db.Standbys), err)
		}
	}
	return nil
}

// StandbyLag implements [migrate.Replicated]. It is the age of a heartbeat that some
// standby has yet to show. When all have shown it, a new one is sent.
func (s *Store) StandbyLag(ctx context.Context) (time.Duration, error) {
	wanted, age, err := heartbeatOf(ctx, s.db.Pool)
	if err != nil || len(s.db.Standbys) == 0 {
		return 0, err
	}
	for i, standby := range s.db.Standbys {
		shown, err := shownBy(ctx, standby)
		if err != nil {
			return 0, fmt.Errorf("mysql: asking standby %d of %d: %w", i+1, len(s.db.Standbys), err)
		}
		if shown < wanted {
			return age, nil
		}
	}
	_, err = s.db.Pool.ExecContext(ctx, writeHeartbeat)
	return 0, mydb.Wrap(err)
}

func heartbeatOf(ctx context.Context, db mydb.Querier) (at int64, age time.Duration, err error) {
	err = db.QueryRowContext(ctx, readHeartbeat).Scan(&at, &age)
	return at, age * time.Microsecond, mydb.Wrap(err)
}

// shownBy takes a standby that has yet to create a new node's database for one that is behind.
func shownBy(ctx context.Context, standby mydb.Querier) (int64, error) {
	shown, _, err := heartbeatOf(ctx, standby)
	if mydb.HasNumber(err, mydb.UnknownDatabase, mydb.UnknownTable, mydb.DatabaseDenied) {
		return -1, nil
	}
	return shown, err
}
