package transfer

import (
	"bytes"
	"context"
	"math"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A serial is a column, other than the key, that a sequence fills.
type serial struct {
	Column   string
	Sequence string // quoted by the server
	Unique   bool   // the column is in a unique index
}

// check refuses a value that the sequence has yet to give out, on which an insert
// would later fail. It raises an interleaved sequence above the values, so that
// their key's IDs keep rising. Any other could be pushed into another node's range.
func (s serial) check(ctx context.Context, tx pgx.Tx, t *table, lines []byte) error {
	var seq sequenceState
	var writable bool
	err := tx.QueryRow(ctx, `SELECT last_value, is_called, seqincrement, seqmin, seqmax, has_sequence_privilege(seqrelid, 'UPDATE')
		FROM `+s.Sequence+`, pg_sequence WHERE seqrelid = $1::text::regclass`, s.Sequence).
		Scan(&seq.last, &seq.called, &seq.step, &seq.min, &seq.max, &writable)
	if err != nil {
		return err
	}
	column, highest := slices.Index(t.Columns, s.Column), seq.last
	for line := range bytes.Lines(lines) {
		for range column {
			_, line, _ = bytes.Cut(line, []byte{'\t'})
		}
		value, err := strconv.ParseInt(string(line[:max(0, bytes.IndexAny(line, "\t\n"))]), 10, 64)
		if err != nil { // a null collides with nothing
			continue
		}
		if s.Unique && seq.willGive(value) {
			return migrate.RemedyInterleaveIDs.Errorf("%w: the target's sequence %s would later repeat %d in column %s of %s; "+
				"give each database values of its own", sqlschema.ErrSchema, s.Sequence, value, pgdb.Quote(s.Column), t)
		}
		highest = max(highest, value)
	}
	// A sequence that ends before the type does has a range of its own.
	if seq.step <= 1 || seq.max != math.MaxInt64 || !writable || highest == seq.last || highest > math.MaxInt64/2 {
		return nil
	}
	return s.raise(ctx, tx, highest-int64(uint64(highest-seq.last)%uint64(seq.step)), seq)
}

// raise uses up the sequence's values as far as last. setval could set it back,
// if the application passed that value in the same instant, and the lock that would
// prevent this stops inserts. So it serves only for a long way, and nextval for the rest.
func (s serial) raise(ctx context.Context, tx pgx.Tx, last int64, seq sequenceState) error {
	const longWay = 1 << 17
	var batch pgx.Batch
	if uint64(last-seq.last)/uint64(seq.step) > longWay {
		batch.Queue(`SELECT pg_advisory_xact_lock($1, $2)`, pgdb.LockClass, pgdb.RaisingLock)
		batch.Queue(`SELECT setval($1::text::regclass, $2::bigint) FROM `+s.Sequence+` WHERE last_value < $3`, s.Sequence, last, last-longWay*seq.step)
	}
	batch.Queue(`SELECT count(nextval($1::text::regclass)) FROM `+s.Sequence+`,
		generate_series(1, ($2::bigint - last_value) / $3::bigint + (NOT is_called)::integer)`, s.Sequence, last, seq.step)
	return tx.SendBatch(ctx, &batch).Close()
}

type sequenceState struct {
	last, step, min, max int64
	called               bool // last has been given out
}

func (s sequenceState) willGive(value int64) bool {
	switch {
	case value == s.last:
		return !s.called
	case s.step > 0:
		return s.last < value && value <= s.max && uint64(value-s.last)%uint64(s.step) == 0
	default:
		return s.min <= value && value < s.last && uint64(s.last-value)%uint64(-s.step) == 0
	}
}
