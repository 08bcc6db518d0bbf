package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Advisory locks of the class "shrd" have a slot for their second key, or one of these.
const (
	lockClass     = 0x73687264
	installLock   = -1 // instances that start together take turns
	unguardedLock = -2 // see sharding.admit_unguarded
	markingLock   = -3
	raisingLock   = -9 // imports take turns to set a sequence
)

// awaitAdmitted returns when the transactions that now hold the lock of one of the
// slots, or the other lock, have ended. One that it does not see will read the
// fence after this call began.
//
// pg_locks reads advisory locks all at one instant: only relations' locks take
// the fast path, which it reads piecemeal. A lock is released after its commit is
// visible, and outlives PREPARE TRANSACTION, which takes away its pid and, in
// some releases or after a restart, its virtual ID.
func (s *Store) awaitAdmitted(ctx context.Context, slots []int, other int) error {
	const query = `SELECT array_agg(virtualtransaction), array_agg(DISTINCT CASE WHEN pid IS NULL
			THEN 'a prepared transaction (see pg_prepared_xacts)'
			ELSE (SELECT format('process %s (role %s, application %L)', holders.pid, min(usesysid)::regrole, min(application_name))
				FROM pg_stat_get_activity(holders.pid)) END || CASE WHEN tag < 0 THEN ', an unguarded writer' ELSE ' in slot ' || tag END)
		FROM (` + holdersSQL + `) holders
		WHERE tag = ANY ($2) AND ($3::text[] IS NULL OR pid IS NULL OR virtualtransaction = ANY ($3))`
	tags := append(slices.Clip(slots), other)
	var open, culprits []string
	err := poll(ctx, func() (bool, error) {
		err := s.pool.QueryRow(ctx, query, lockClass, tags, open).Scan(&open, &culprits)
		return len(open) == 0, err
	})
	if err != nil && len(culprits) > 0 {
		err = fmt.Errorf("waiting for the open transaction of %s: %w", strings.Join(culprits[:min(len(culprits), 5)], "; "), err)
	}
	return wrap(err)
}

// poll asks, less and less often, until the answer is yes.
func poll(ctx context.Context, ask func() (bool, error)) error {
	for pause := time.Millisecond; ; pause = min(pause*5/4, 50*time.Millisecond) {
		if yes, err := ask(); yes || err != nil {
			return err
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
