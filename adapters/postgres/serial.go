package postgres

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
)

// A serial is a column, in a unique index, that a sequence fills.
type serial struct {
	Column   string
	Sequence string // quoted by the server
}

// check refuses a value that the sequence has yet to give out, on which an
// insert would later fail. Advancing the sequence instead could push it into the
// range that another database uses.
func (s serial) check(ctx context.Context, tx pgx.Tx, t *table, lines []byte) error {
	var seq sequence
	err := tx.QueryRow(ctx, `SELECT last_value, is_called, seqincrement, seqmin, seqmax FROM `+s.Sequence+`, pg_sequence
		WHERE seqrelid = $1::text::regclass`, s.Sequence).Scan(&seq.last, &seq.called, &seq.step, &seq.min, &seq.max)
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
			return fmt.Errorf("%w: the target's sequence %s would later repeat %d in column %s of %s; "+
				"give each database values of its own, by INCREMENT and RESTART or by MINVALUE and MAXVALUE",
				ErrSchema, s.Sequence, value, quote(s.Column), t)
		}
	}
	return nil
}

type sequence struct {
	last, step, min, max int64
	called               bool // last has been given out
}

func (s sequence) willGive(value int64) bool {
	switch {
	case value == s.last:
		return !s.called
	case s.step > 0:
		return s.last < value && value <= s.max && uint64(value-s.last)%uint64(s.step) == 0
	default:
		return s.min <= value && value < s.last && uint64(s.last-value)%uint64(-s.step) == 0
	}
}
