package mysql

import (
	"context"
	"fmt"
	"time"
)

// A standby has caught up when it shows the primary's pulse, a time that only rises.
// That needs no privilege and no GTIDs, but replicas must commit in the primary's order.
const (
	beat = `INSERT INTO sharding_pulse VALUES (true, utc_timestamp(6))
		ON DUPLICATE KEY UPDATE sent = greatest(utc_timestamp(6), sent + INTERVAL 1 MICROSECOND)`
	readPulse = `SELECT coalesce(timestampdiff(MICROSECOND, '2000-01-01', max(sent)), 0),
		coalesce(timestampdiff(MICROSECOND, max(sent), utc_timestamp(6)), 0) FROM sharding_pulse`
)

// AwaitStandbys implements [migrate.Replicated] for those in [Config.Standbys].
func (s *Store) AwaitStandbys(ctx context.Context) error {
	if len(s.cfg.Standbys) == 0 {
		return nil
	}
	if _, err := s.db.ExecContext(ctx, beat); err != nil {
		return wrap(err)
	}
	wanted, _, err := pulseOf(ctx, s.db)
	if err != nil {
		return err
	}
	for i, standby := range s.cfg.Standbys {
		for pause := time.Duration(0); ; pause = min(pause*5/4+200*time.Microsecond, 50*time.Millisecond) {
			var shown int64
			if err = sleep(ctx, pause); err == nil {
				shown, _, err = pulseOf(ctx, standby)
			}
			if err != nil {
				return fmt.Errorf("mysql: waiting for standby %d of %d: %w", i+1, len(s.cfg.Standbys), err)
			}
			if shown >= wanted {
				break
			}
		}
	}
	return nil
}

// StandbyLag implements [migrate.Replicated]. It is the age of a pulse that some
// standby has yet to show. When all have shown it, a new one is sent.
func (s *Store) StandbyLag(ctx context.Context) (time.Duration, error) {
	wanted, age, err := pulseOf(ctx, s.db)
	if err != nil || len(s.cfg.Standbys) == 0 {
		return 0, err
	}
	for i, standby := range s.cfg.Standbys {
		shown, _, err := pulseOf(ctx, standby)
		if err != nil {
			return 0, fmt.Errorf("mysql: asking standby %d of %d: %w", i+1, len(s.cfg.Standbys), err)
		}
		if shown < wanted {
			return age, nil
		}
	}
	_, err = s.db.ExecContext(ctx, beat)
	return 0, wrap(err)
}

func pulseOf(ctx context.Context, db querier) (at int64, age time.Duration, err error) {
	err = db.QueryRowContext(ctx, readPulse).Scan(&at, &age)
	return at, age * time.Microsecond, wrap(err)
}
