package transfer

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/migrate"
)

// A payload is the data of a batch. It passes only through a mover, and is never stored.
type payload struct {
	Catalog   string // as the source summarises it
	Snapshot  string // of a first copy
	Listed    uint64 // the epoch under which the batches of a first copy list all its keys, or 0
	ByKeys    bool   // it replaces some keys
	Patch     bool
	Orphans   orphanCounts
	Sequences sequenceValues
	Sections  []section

	Last bool     // it ends the copy, or the round
	Keys []string // in the last, all that the copy covered, unless that was whole slots
}

// A section is lines of one table in a batch. They are in COPY's text format,
// because the binary one holds type OIDs that differ between databases.
type section struct {
	Table   string
	Columns string
	Action  action
	Size    int // of its lines
	lines   []byte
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
	// listKeys has no table, and rows for sharding.moving.
	listKeys
)

var errStopped = errors.New("the caller stopped iterating")

// A batcher gathers lines into batches. The latest is sent only when a line does not fit, so
// that finish always has one to call the last. A batch's data is the lines of all its sections,
// the rest of the payload, and the size of that, so that a huge row is never copied.
type batcher struct {
	emit  func(migrate.Batch) bool
	limit int // of a batch's bytes
	payload
	batch migrate.Batch
	due   bool // a batch must be sent even if it has no rows
	huge  bool // one had a row that is worth a garbage collection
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

// add appends a line, which counts as a row unless it lists keys.
func (b *batcher) add(head section, factor uint64, values [][]byte) error {
	size := 0
	for _, value := range values {
		size += len(value) + 1
	}
	if len(b.batch.Data) > 0 && len(b.batch.Data)+size > b.limit {
		if err := b.flush(); err != nil {
			return err
		}
	}
	if n := len(b.Sections); n == 0 || b.Sections[n-1].Table != head.Table || b.Sections[n-1].Action != head.Action {
		b.Sections = append(b.Sections, head)
	}
	start := len(b.batch.Data)
	if size > b.limit {
		b.batch.Data = slices.Grow(b.batch.Data, size+escaped(values)+len(b.Catalog)+b.limit)
		b.huge = b.huge || size > hugeRow
	} else if cap(b.batch.Data)-start < size && start > b.limit/16 {
		b.batch.Data = slices.Grow(b.batch.Data, b.limit+b.limit/8-start)
	}
	b.batch.Data = appendLine(b.batch.Data, values)
	b.Sections[len(b.Sections)-1].Size += len(b.batch.Data) - start
	if head.Action != listKeys {
		b.batch.Rows++
		b.batch.Sum += factor * xxhash.Sum64(b.batch.Data[start:])
	}
	return nil
}

// hugeRow is the size from which a row's copies are collected at once. The heap would otherwise grow to twice what they took.
const hugeRow = 16 << 20

func (b *batcher) finish() (err error) {
	if len(b.batch.Data) > 0 || b.due {
		b.Last = true
		err = b.flush()
	}
	if b.huge {
		runtime.GC()
	}
	return err
}

func (b *batcher) flush() error {
	sent, batch := b.payload, b.batch
	if !sent.Last {
		sent.Keys = nil
	}
	data := bytes.NewBuffer(batch.Data)
	if err := gob.NewEncoder(data).Encode(sent); err != nil {
		return err
	}
	batch.Data = binary.BigEndian.AppendUint32(data.Bytes(), uint32(data.Len()-len(batch.Data)))
	b.Sections, b.batch = nil, migrate.Batch{}
	if !b.emit(batch) {
		return errStopped
	}
	return nil
}

var errBadBatch = errors.New("postgres: the batch is not one of this adapter's")

func decodePayload(batch migrate.Batch) (data payload, err error) {
	if len(batch.Data) == 0 {
		return data, nil
	}
	end := len(batch.Data) - 4
	if end < 0 || int(binary.BigEndian.Uint32(batch.Data[end:])) > end {
		return data, errBadBatch
	}
	start := end - int(binary.BigEndian.Uint32(batch.Data[end:]))
	if err := gob.NewDecoder(bytes.NewReader(batch.Data[start:end])).Decode(&data); err != nil {
		return data, fmt.Errorf("%w: %w", errBadBatch, err)
	}
	lines := batch.Data[:start]
	for i, s := range data.Sections {
		if s.Size < 0 || s.Size > len(lines) {
			return data, errBadBatch
		}
		data.Sections[i].lines, lines = lines[:s.Size], lines[s.Size:]
	}
	return data, nil
}

// escaped returns how many bytes appendLine adds to the values.
func escaped(values [][]byte) (count int) {
	for _, value := range values {
		for _, b := range []byte("\\\t\n\r") {
			count += bytes.Count(value, []byte{b})
		}
	}
	return count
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
