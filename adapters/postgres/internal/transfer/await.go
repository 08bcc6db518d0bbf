package transfer

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/retry"
)

// awaitAdmitted returns when the transactions that now hold the lock of one of the
// slots, or another of the class, have ended. One that it does not see will read the
// fence after this call began.
//
// pg_locks reads advisory locks all at one instant: only relations' locks take
// the fast path, which it reads piecemeal. A lock is released after its commit is
// visible, and outlives PREPARE TRANSACTION, which takes away its pid and, in
// some releases or after a restart, its virtual ID.
func (s *Store) awaitAdmitted(ctx context.Context, slots []int, others ...int) error {
	const query = `SELECT array_agg(virtualtransaction), array_agg(DISTINCT CASE WHEN pid IS NULL
			THEN 'a prepared transaction (see pg_prepared_xacts)'
			ELSE (SELECT format('process %s (role %s, application %L)', holders.pid, min(usesysid)::regrole, min(application_name))
				FROM pg_stat_get_activity(holders.pid)) END || CASE WHEN tag < 0 THEN ', an unguarded writer' ELSE ' in slot ' || tag END)
		FROM (` + pgdb.HoldersSQL + `) holders
		WHERE tag = ANY ($2) AND ($3::text[] IS NULL OR pid IS NULL OR virtualtransaction = ANY ($3))`
	tags := append(slices.Clip(slots), others...)
	var open, culprits []string
	err := polling.Until(ctx, func() (bool, error) {
		err := s.db.Pool.QueryRow(ctx, query, pgdb.LockClass, tags, open).Scan(&open, &culprits)
		return len(open) == 0, err
	})
	if err != nil && len(culprits) > 0 {
		err = fmt.Errorf("waiting for the open transaction of %s: %w", strings.Join(culprits[:min(len(culprits), 5)], "; "), err)
	}
	return pgdb.Wrap(err)
}

// polling asks less and less often.
var polling = retry.Backoff{First: time.Millisecond, Factor: 1.25, Max: 50 * time.Millisecond}
