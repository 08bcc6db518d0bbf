package transfer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/migrate"
)

// This file keeps a move's keys in sharding.moving on both nodes, so that a read across
// shards can leave out the copy that is not being served. Without the list such a read
// is still right, but has to place every key itself.

const (
	runBytes  = 16 << 20 // of the keys that are sorted together, with what Go needs for each
	pageBytes = 1500     // a larger row would be compressed
)

const trackedSQL = `SELECT m.epoch, m.listed FROM sharding.fences f JOIN sharding.moves m USING (epoch)
	WHERE f.slot = $1 AND f.state = 'tracking' AND m.slots = $2`

// tracked returns the epoch of the move whose source has just these slots, or 0, and whether its keys are listed.
func tracked(ctx context.Context, db pgdb.Querier, scope migrate.Scope) (epoch uint64, listed bool, err error) {
	if err = db.QueryRow(ctx, trackedSQL, scope.Slots[0], len(scope.Slots)).Scan(&epoch, &listed); errors.Is(err, pgx.ErrNoRows) {
		err = nil
	}
	return epoch, listed, err
}

// list lists the keys of slots that are about to be copied away. Writers have been listing their own since the slots began tracking.
func (s *Store) list(ctx context.Context, scope migrate.Scope) error {
	if _, err := s.db.Check(ctx); err != nil || len(scope.Keys) > 0 {
		return err
	}
	epoch, listed, err := tracked(ctx, s.db.Pool, scope)
	if err != nil || epoch == 0 || listed {
		return pgdb.Wrap(err)
	}
	return s.inSnapshot(ctx, pgdb.Listing, scope, func(tx pgx.Tx) error {
		c, err := s.movableCatalog(ctx, tx)
		if err != nil {
			return err
		}
		tables, err := c.occupied(ctx, tx)
		l, inScope := lister{tx: tx, epoch: epoch}, slotsOf(scope)
		for i := 0; err == nil && i < len(tables); i++ {
			err = tables[i].walk().Each(ctx, tx, func(keys []string) (bool, error) { return true, l.add(ctx, filter(keys, inScope)) })
		}
		if err == nil {
			err = l.flush(ctx)
		}
		if err == nil {
			_, err = tx.Exec(ctx, `UPDATE sharding.moves SET listed = true WHERE epoch = $1`, epoch)
		}
		return err
	})
}

// A lister sorts keys in runs of bounded size, and saves each in pages.
type lister struct {
	tx        pgx.Tx
	epoch     uint64
	keys      []string
	size, run int
}

func (l *lister) add(ctx context.Context, keys []string) error {
	l.keys = append(l.keys, keys...)
	if l.size += sizeOf(keys); l.size < runBytes {
		return nil
	}
	slices.Sort(l.keys)
	l.keys = slices.Compact(l.keys) // tables repeat each other's keys
	if l.size = sizeOf(l.keys); l.size < runBytes/2 {
		return nil
	}
	return l.flush(ctx)
}

func sizeOf(keys []string) (size int) {
	const header = 16
	for _, key := range keys {
		size += header + len(key)
	}
	return size
}

var escapeElement = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func (l *lister) flush(ctx context.Context) error {
	if len(l.keys) == 0 {
		return nil
	}
	slices.Sort(l.keys)
	keys := slices.Compact(l.keys)
	l.keys, l.size, l.run = l.keys[:0], 0, l.run+1
	epoch, run := strconv.AppendUint(nil, l.epoch, 10), strconv.AppendInt(nil, int64(l.run), 10)
	var lines, page []byte
	stored := 0
	for i, key := range keys {
		const overhead = 7 // of an element of an array, at most
		page = append(append(append(page, `,"`...), escapeElement.Replace(key)...), '"')
		if stored += len(key) + overhead; stored >= pageBytes || i == len(keys)-1 {
			page[0] = '{'
			lines = appendLine(lines, [][]byte{epoch, run, append([]byte{}, key...), append(page, '}')})
			page, stored = page[:0], 0
		}
	}
	return copyPages(ctx, l.tx, lines)
}

func copyPages(ctx context.Context, tx pgx.Tx, lines []byte) error {
	_, err := tx.Conn().PgConn().CopyFrom(ctx, bytes.NewReader(lines), `COPY sharding.moving (epoch, run, last, keys) FROM STDIN`)
	return err
}

// addList sends the list, if there is one, ahead of the rows.
func (b *batcher) addList(ctx context.Context, tx pgx.Tx, scope migrate.Scope) error {
	epoch, listed, err := tracked(ctx, tx, scope)
	if err != nil || !listed {
		return err
	}
	b.Listed = epoch
	return b.addLines(ctx, tx, section{Action: listKeys}, nil, `SELECT epoch, run, last, keys FROM sharding.moving WHERE epoch = $1`, []any{epoch})
}

func (im *importer) addList(ctx context.Context, lines []byte) error {
	if !bytes.HasPrefix(lines, fmt.Appendf(nil, "%d\t", im.epoch)) {
		return nil
	}
	return copyPages(ctx, im.tx, lines)
}

// noteKeys lists the keys that a batch replaces, or records that its rows' keys are not listed.
func (im *importer) noteKeys(ctx context.Context, replaced []string) (err error) {
	switch {
	case len(replaced) > 0:
		_, err = im.tx.Exec(ctx, `INSERT INTO sharding.moving SELECT $1, 0, key, ARRAY[key] FROM unnest($2::text[]) key`, im.epoch, replaced)
	case len(im.Sections) > 0 && !im.Patch && !im.ByKeys && im.Listed != im.epoch:
		_, err = im.tx.Exec(ctx, `UPDATE sharding.moves SET listed = false WHERE epoch = $1 AND listed`, im.epoch)
	}
	return err
}
