package transfer

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/migrate"
)

// A payload is the data of a batch. It passes only through a mover, and is never stored.
type payload struct {
	Catalog  string // as the source summarises it
	Snapshot string // of a first copy
	Patch    bool
	Orphans  orphanCounts
	Sections []section

	Last bool     // it ends the copy, or the round
	Keys []string // in the last, all that the copy covered, unless that was whole slots
}

// A section is lines of one table in a batch. They are in COPY's text format,
// because the binary one holds type OIDs that differ between databases.
type section struct {
	Table   string
	Columns string
	Action  action
	Lines   []byte
}

// An action is what to do with a section's lines.
type action uint8

const (
	addRows action = iota
	// removeRows has the columns that identify a row.
	removeRows
	// These are for a table that has no such columns. A line is a row's history and then the row.
	removeCopies
	addCopies
)

var errStopped = errors.New("the caller stopped iterating")

// A batcher gathers lines into batches. The latest is sent only when a line
// does not fit, so that finish always has one to call the last.
type batcher struct {
	emit  func(migrate.Batch) bool
	limit int // of a batch's bytes
	payload
	size  int
	batch migrate.Batch
	due   bool // a batch must be sent even if it has no rows
}

func newBatcher(scope migrate.Scope, emit func(migrate.Batch) bool) *batcher {
	b := &batcher{emit: emit, limit: 1 << 20, payload: payload{Orphans: orphanCounts{}}}
	if scope.Gentle {
		b.limit = 32 << 10
	}
	return b
}

// factor makes equal rows of different tables sum differently. An odd one loses no bit.
func (s section) factor() uint64 { return xxhash.Sum64String(s.Table+s.Columns) | 1 }

func (b *batcher) add(head section, line []byte, hash uint64) error {
	if b.size > 0 && b.size+len(line) > b.limit {
		if err := b.flush(); err != nil {
			return err
		}
	}
	if n := len(b.Sections); n == 0 || b.Sections[n-1].Table != head.Table || b.Sections[n-1].Action != head.Action {
		b.Sections = append(b.Sections, head)
	}
	last := &b.Sections[len(b.Sections)-1]
	last.Lines = append(last.Lines, line...)
	b.size += len(line)
	b.batch.Rows++
	b.batch.Sum += hash
	return nil
}

func (b *batcher) finish() error {
	if b.size == 0 && !b.due {
		return nil
	}
	b.Last = true
	return b.flush()
}

func (b *batcher) flush() error {
	sent := b.payload
	if !sent.Last {
		sent.Keys = nil
	}
	data := bytes.NewBuffer(make([]byte, 0, b.size+len(b.Catalog)+1024))
	if err := gob.NewEncoder(data).Encode(sent); err != nil {
		return err
	}
	batch := b.batch
	batch.Data = data.Bytes()
	b.Sections, b.size, b.batch = nil, 0, migrate.Batch{}
	if !b.emit(batch) {
		return errStopped
	}
	return nil
}

func decodePayload(batch migrate.Batch) (data payload, err error) {
	if len(batch.Data) > 0 {
		if err := gob.NewDecoder(bytes.NewReader(batch.Data)).Decode(&data); err != nil {
			return data, fmt.Errorf("postgres: reading a batch: %w", err)
		}
	}
	return data, nil
}

var (
	escapes   = [256]byte{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}
	unescapes = [256]byte{'\\': '\\', 't': '\t', 'n': '\n', 'r': '\r'}
)

// appendLine appends a row in COPY's text format. COPY TO would write the same,
// but takes no parameters.
func appendLine(dst []byte, values [][]byte) []byte {
	for _, value := range values {
		if value == nil {
			dst = append(dst, `\N`...)
		}
		start := 0
		for i, b := range value {
			if escapes[b] != 0 {
				dst = append(append(dst, value[start:i]...), '\\', escapes[b])
				start = i + 1
			}
		}
		dst = append(append(dst, value[start:]...), '\t')
	}
	dst[len(dst)-1] = '\n'
	return dst
}

// splitLines undoes appendLine, and returns the values of each column.
func splitLines(lines []byte, columns int) [][]*string {
	values := make([][]*string, columns)
	for line := range bytes.Lines(lines) {
		for i, field := range bytes.SplitN(line[:len(line)-1], []byte{'\t'}, columns) {
			values[i] = append(values[i], unescape(field))
		}
	}
	return values
}

func unescape(field []byte) *string {
	if string(field) == `\N` {
		return nil
	}
	plain := make([]byte, 0, len(field))
	for i := 0; i < len(field); i++ {
		b := field[i]
		if b == '\\' {
			i++
			b = unescapes[field[i]]
		}
		plain = append(plain, b)
	}
	value := string(plain)
	return &value
}
