package transfer

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A serial is a column, other than the key, that a sequence fills and a unique index has.
type serial struct {
	Column   string
	Sequence string // quoted by the server
}

// check refuses a value that the sequence has yet to give out, on which an insert would later fail.
func (s serial) check(ctx context.Context, tx pgx.Tx, t *table, lines []byte) error {
	seq, err := readSequence(ctx, tx, s.Sequence)
	if err != nil {
		return err
	}
	column := slices.Index(t.Columns, s.Column)
	for line := range bytes.Lines(lines) {
		for range column {
			_, line, _ = bytes.Cut(line, []byte{'\t'})
		}
		value, err := strconv.ParseInt(string(line[:max(0, bytes.IndexAny(line, "\t\n"))]), 10, 64)
		if err == nil && seq.willGive(value) { // a null collides with nothing
			return migrate.RemedyInterleaveIDs.Errorf("%w: the target's sequence %s would later repeat %d in column %s of %s; "+
				"give each database values of its own", sqlschema.ErrSchema, s.Sequence, value, pgdb.Quote(s.Column), t)
		}
	}
	return nil
}

func readSequence(ctx context.Context, tx pgx.Tx, name string) (seq sequenceState, err error) {
	err = tx.QueryRow(ctx, `SELECT last_value, is_called, seqincrement, seqmin, seqmax FROM `+name+`, pg_sequence WHERE seqrelid = $1::text::regclass`, name).
		Scan(&seq.last, &seq.called, &seq.step, &seq.min, &seq.max)
	return seq, err
}

// sequenceValues are the last values of a database's interleaved sequences, by name. One that ends
// before its type does is not among them: it has a range of its own, and could be pushed into another node's.
type sequenceValues map[string]int64

// readSequenceValues counts a sequence that has given out nothing as 0.
func readSequenceValues(ctx context.Context, tx pgx.Tx) (values sequenceValues, err error) {
	err = tx.QueryRow(ctx, `SELECT json_object_agg(format('%I.%I', schemaname, sequencename), coalesce(last_value, 0)) FROM pg_sequences
		WHERE increment_by > 1 AND NOT cycle AND max_value IN (2147483647, 9223372036854775807)`).Scan(&values)
	return values, err
}

// catchUp raises the target's sequences to the source's. A moved key's IDs then keep rising, and
// when the source has left, the others still know how far it got, so a later node can start above that.
func (source sequenceValues) catchUp(ctx context.Context, tx pgx.Tx) error {
	if len(source) == 0 {
		return nil
	}
	own, err := readSequenceValues(ctx, tx)
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if err != nil || source[name] <= own[name] {
			continue
		}
		var seq sequenceState
		if seq, err = readSequence(ctx, tx, name); err == nil && seq.last < source[name] && source[name] < seq.max-seq.step {
			err = raise(ctx, tx, name, source[name]+(seq.step-(source[name]-seq.last)%seq.step)%seq.step, seq)
		}
	}
	return err
}

// raise uses up the sequence's values as far as last. setval could set it back,
// if the application passed that value in the same instant, and the lock that would
// prevent this stops inserts. So it serves only for a long way, and nextval for the rest.
func raise(ctx context.Context, tx pgx.Tx, name string, last int64, seq sequenceState) error {
	const longWay = 1 << 17
	var batch pgx.Batch
	if uint64(last-seq.last)/uint64(seq.step) > longWay {
		batch.Queue(`SELECT pg_advisory_xact_lock($1, $2)`, pgdb.LockClass, pgdb.RaisingLock)
		batch.Queue(`SELECT setval($1::text::regclass, $2::bigint) FROM `+name+` WHERE last_value < $3`, name, last, last-longWay*seq.step)
	}
	batch.Queue(`SELECT count(nextval($1::text::regclass)) FROM `+name+`,
		generate_series(1, ($2::bigint - last_value) / $3::bigint + (NOT is_called)::integer)`, name, last, seq.step)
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
