package main

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/internal/harness/progress"
)

// A tally identifies a set of rows, whatever order they are added in.
type tally struct {
	rows     int64
	checksum uint64
}

func (t *tally) add(r row) {
	var digest xxhash.Digest
	digest.ResetWithSeed(uint64(r.number))
	for _, cell := range r.cells {
		_, _ = digest.WriteString(cell) // never fails
		_, _ = digest.WriteString("\x00")
	}
	t.rows++
	t.checksum += digest.Sum64()
}

// verify checks that the shards hold the rows sent and no others, each on its
// key's owner and in the order sent. Every key then ends with the value that a
// serial import would give it, and the check has had to remember no key.
func (db *store) verify(ctx context.Context, sent tally, bar *progress.Bar) error {
	var stored tally
	for _, s := range db.shards {
		var previous int64
		err := s.scan(func(r row) error {
			if owner := db.layout.Locate(r.key); owner != s.id {
				return fmt.Errorf("row %d belongs on %s", r.number, owner)
			}
			if r.number <= previous {
				return fmt.Errorf("row %d was stored after row %d", r.number, previous)
			}
			previous = r.number
			stored.add(r)
			if stored.rows%progressEvery == 0 {
				bar.Set(float64(stored.rows)/float64(sent.rows), "verifying")
			}
			return ctx.Err()
		})
		if err != nil {
			return fmt.Errorf("verifying %s: %w", s.id, err)
		}
	}
	if stored != sent {
		return fmt.Errorf("sent %d rows with checksum %016x, but the shards hold %d with checksum %016x",
			sent.rows, sent.checksum, stored.rows, stored.checksum)
	}
	return nil
}

// scan reads the shard's rows back from its file.
func (s *shard) scan(visit func(row) error) error {
	if _, err := s.file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	records := csv.NewReader(s.file)
	records.ReuseRecord = true
	if _, err := records.Read(); err != nil { // the header
		return err
	}
	for {
		record, err := records.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		number, err := strconv.ParseInt(record[0], 10, 64)
		if err != nil {
			return err
		}
		if err := visit(row{number: number, key: record[1], cells: record[2:]}); err != nil {
			return err
		}
	}
}
