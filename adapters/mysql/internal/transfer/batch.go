package transfer

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"slices"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/migrate"
)

// A payload is the data of a batch. Its SQL is written by the source, and means the same on a target
// whose tables have the same shapes. It travels as its body, the rest in gob, and the body's length.
type payload struct {
	Shapes  []string
	Keys    []string          // that this batch or a later one has rows of
	Floors  map[string]uint64 // by table, an ID above those of all the rows to come
	Steps   []step
	Parents []parentRow
	body    []byte
}

// A step does one thing to a table: it deletes, or verifies, or else inserts.
type step struct {
	Table  string
	Delete *Selection
	Verify *Selection
	Total  total  // of the rows to verify
	Insert span   // a statement
	Args   []span // and its arguments
}

// A span is a part of a payload's body.
type span struct{ Start, End int }

type total struct {
	Rows int
	Sum  uint64
}

func decode(data []byte) (p payload, err error) {
	if len(data) == 0 {
		return p, nil
	}
	end := len(data) - 8
	if end < 0 || binary.BigEndian.Uint64(data[end:]) > uint64(end) {
		return p, errors.New("it is cut short")
	}
	p.body = data[:binary.BigEndian.Uint64(data[end:])]
	err = gob.NewDecoder(bytes.NewReader(data[len(p.body):end])).Decode(&p)
	return p, err
}

// A batcher gathers steps into batches.
type batcher struct {
	payload
	yield       func(migrate.Batch) bool
	limit, size int
	batch       migrate.Batch
	floored     map[string]bool // the tables whose floors have been sent
	emitted     time.Time
}

func newBatcher(scope migrate.Scope, yield func(migrate.Batch) bool) *batcher {
	b := &batcher{yield: yield, limit: 1 << 20, floored: map[string]bool{}, emitted: time.Now()}
	if scope.Gentle {
		b.limit = 32 << 10
	}
	return b
}

// reserve starts a new batch if this one has no room for more bytes.
func (b *batcher) reserve(bytes int) (err error) {
	if b.size+bytes > b.limit {
		err = b.flush()
	}
	b.size += bytes
	return err
}

// insert adds a row: a tuple, and the values of its placeholders.
func (b *batcher) insert(t *catalog.Table, tuple []byte, args [][]byte, hash uint64) error {
	size := len(tuple) + 1
	for _, arg := range args {
		size += len(arg)
	}
	if err := b.reserve(size); err != nil {
		return err
	}
	b.batch.Rows, b.batch.Sum = b.batch.Rows+1, b.batch.Sum+hash
	if n := len(b.Steps) - 1; n >= 0 && len(args) == 0 && b.Steps[n].Table == t.Name && b.Steps[n].Insert.End > 0 && b.Steps[n].Args == nil {
		b.body = append(append(b.body, ','), tuple...)
		b.Steps[n].Insert.End = len(b.body)
		return nil
	}
	s := step{Table: t.Name, Insert: span{Start: len(b.body)}}
	b.body = append(b.body, "INSERT INTO "+t.String()+" ("+mydb.JoinEach(t.Copied(), ",", func(c *catalog.Column) string { return mydb.Quote(c.Name) })+") VALUES "...)
	if size > b.limit {
		b.body = slices.Grow(b.body, size+b.limit) // with room for the rest, so that it is never copied
	}
	b.body = append(b.body, tuple...)
	s.Insert.End = len(b.body)
	for _, arg := range args {
		s.Args, b.body = append(s.Args, span{len(b.body), len(b.body) + len(arg)}), append(b.body, arg...)
	}
	b.Steps = append(b.Steps, s)
	return nil
}

func (b *batcher) add(s step, rows Selection) error {
	err := b.reserve(len(rows.Where))
	b.Steps = append(b.Steps, s)
	return err
}

func (b *batcher) addParent(n parentRow) error {
	err := b.reserve(len(n.Parent) + len(n.Where))
	b.Parents = append(b.Parents, n)
	return err
}

// list must be given a key before its rows are inserted.
func (b *batcher) list(keys []string) error {
	for _, key := range keys {
		if err := b.reserve(len(key) + 2); err != nil {
			return err
		}
		b.Keys = append(b.Keys, key)
	}
	return nil
}

func (b *batcher) flush() error {
	if b.size == 0 {
		return nil
	}
	return b.emit()
}

// showLife emits a batch, even an empty one, if the mover has had none for a while.
func (b *batcher) showLife() error {
	if time.Since(b.emitted) < time.Second {
		return nil
	}
	return b.emit()
}

func (b *batcher) emit() error {
	data := bytes.NewBuffer(b.body)
	if err := gob.NewEncoder(data).Encode(b.payload); err != nil {
		return err
	}
	batch := b.batch
	batch.Data = binary.BigEndian.AppendUint64(data.Bytes(), uint64(len(b.body)))
	full := b.size > b.limit/2
	b.payload, b.size, b.batch = payload{Shapes: b.Shapes}, 0, migrate.Batch{}
	if full { // so will the next be
		b.body = make([]byte, 0, b.limit+b.limit/16)
	}
	if !b.yield(batch) {
		return errStopped
	}
	b.emitted = time.Now()
	return nil
}

var errStopped = errors.New("the caller stopped iterating")
