package sqltable

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/feed"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/topology"
)

const (
	documentName   = "" // which no note can have
	maxClusterName = 200
)

var noteName = regexp.MustCompile(`^[a-z]{1,32}$`)

// TopologySQL is the SQL for a table of versioned values, whose primary key is a
// cluster's name and a value's. Both are compared bytewise; the first has up to
// 200 bytes, and the second up to 32 and may be empty. Each statement must work
// behind a transaction pooler.
type TopologySQL struct {
	Table
	// Select takes a tag, a cluster and a name. It returns the row's version,
	// its tag, and its data, which may be null if the two tags are equal. A tag
	// is any text, not empty, that changes when the data does.
	Select string
	// Insert and Update take a version, data, a cluster and a name. Update also
	// takes the version before, and changes no row that has another.
	Insert, Update string
	// Identity returns a text that tells the table from a copy of it, as far as one can and no
	// failover changes, and whether Server may be run. That returns the server's identity and release.
	Identity, Server string
	// Delete and DeleteNotes take a cluster. The second leaves the values named "" and "@home".
	Delete, DeleteNotes string
	// DropIfEmpty drops the table if it has no rows, even if a rival is adding one.
	DropIfEmpty func(context.Context, *sql.Conn) error
}

// TopologyConfig is shardsql.TopologyConfig, which describes the fields.
type TopologyConfig struct {
	Cluster      string
	Options      []sharding.Option
	Timeout      time.Duration
	PollInterval time.Duration
}

// A Topology is a [topology.Store] in a table of an SQL database, which may be
// one of the cluster's nodes. The first write creates the table.
type Topology struct {
	db     *sql.DB
	sql    TopologySQL
	cfg    TopologyConfig
	latest atomic.Pointer[record] // the document, so that it is fetched only when it has changed
	parsed atomic.Pointer[parsed] // and decoded only then: calls that wait for a freeze load it again and again
	home   atomic.Pointer[record] // the last that was found to be this database
}

var (
	_ topology.Store = (*Topology)(nil)
	_ topology.Notes = (*Topology)(nil)
)

type record struct {
	version uint64
	tag     string
	data    []byte
}

type parsed struct {
	data []byte
	doc  topology.Document
}

// NewTopology returns the store in db, which it takes over, even if it fails. It does no I/O.
func NewTopology(db *sql.DB, statements TopologySQL, cfg TopologyConfig) (_ *Topology, err error) {
	defer func() {
		if err != nil {
			_ = db.Close()
		}
	}()
	if cfg.Timeout < 0 || cfg.PollInterval < 0 {
		return nil, fmt.Errorf("%w config: Timeout is %v and PollInterval %v", topology.ErrInvalid, cfg.Timeout, cfg.PollInterval)
	}
	if len(cfg.Cluster) > maxClusterName || !utf8.ValidString(cfg.Cluster) || strings.Contains(cfg.Cluster, "\x00") {
		return nil, fmt.Errorf("%w config: Cluster %.40q is not text of up to %d bytes", topology.ErrInvalid, cfg.Cluster, maxClusterName)
	}
	cfg.Cluster = cmp.Or(cfg.Cluster, "default")
	cfg.Options = slices.Clone(cfg.Options)
	cfg.Timeout = cmp.Or(cfg.Timeout, 5*time.Second)
	cfg.PollInterval = cmp.Or(cfg.PollInterval, time.Second)
	db.SetMaxOpenConns(4)
	t := &Topology{db: db, sql: statements, cfg: cfg}
	t.latest.Store(new(record))
	t.home.Store(new(record))
	return t, nil
}

// Close closes the store's connections.
func (t *Topology) Close() error { return t.db.Close() }

// Load implements [topology.Store].
func (t *Topology) Load(ctx context.Context) (topology.Document, error) {
	data, err := t.readDocument(ctx)
	if err != nil {
		return topology.Document{}, err
	}
	doc, _, err := t.decode(data)
	return doc, err
}

// CompareAndSwap implements [topology.Store].
func (t *Topology) CompareAndSwap(ctx context.Context, next topology.Document) error {
	if err := topology.CheckAddresses(ctx, t, next); err != nil {
		return err
	}
	data, err := next.MarshalJSON()
	if err != nil {
		return t.wrap(err)
	}
	// Never save what this store could not load, as when it lacks a custom hash.
	if last := t.parsed.Load(); last != nil && loadsAlike(last.doc, next) {
		t.parsed.Store(&parsed{data, next.Clone()})
	} else if _, _, err := t.decode(data); err != nil {
		return err
	}
	err = t.swap(ctx, documentName, next.Version-1, data)
	if err == nil && t.home.Load().version == 0 {
		_ = t.setHome(ctx, 0) // a rival has set it, or the next swap will
	}
	return t.wrap(err)
}

// loadsAlike reports whether a store that has decoded one document can decode the
// next. That spares a move's swaps most of their work.
func loadsAlike(last, next topology.Document) bool {
	if last.Salts != next.Salts || last.Fencing == nil || next.Fencing == nil {
		return false
	}
	before, err := last.Table()
	if err != nil {
		return false
	}
	after, err := next.Table()
	return err == nil && before.Scheme() == after.Scheme()
}

// Watch implements [topology.Store] by polling, since notifications do not pass
// through a transaction pooler. It reports a change that does not raise the
// version as [topology.ErrRewound].
func (t *Topology) Watch(ctx context.Context) iter.Seq2[topology.Document, error] {
	return feed.Source[topology.Document]{
		Read:        t.readDocument,
		Decode:      t.decode,
		Wait:        func(ctx context.Context) { _ = retry.Sleep(ctx, t.cfg.PollInterval) },
		ErrNotFound: topology.ErrNotFound,
		ErrRewound:  topology.ErrRewound,
	}.Watch(ctx)
}

// Note implements [topology.Notes].
func (t *Topology) Note(ctx context.Context, name string) (data []byte, version uint64, err error) {
	if err := checkNoteName(name); err != nil {
		return nil, 0, err
	}
	r, err := t.read(ctx, name, new(record))
	if err != nil {
		return nil, 0, t.wrap(err)
	}
	return r.data, r.version, nil
}

// SwapNote implements [topology.Notes].
func (t *Topology) SwapNote(ctx context.Context, name string, version uint64, data []byte) error {
	if err := checkNoteName(name); err != nil {
		return err
	}
	return t.wrap(t.swap(ctx, name, version, append([]byte{}, data...))) // nil would be NULL
}

func checkNoteName(name string) error {
	if !noteName.MatchString(name) {
		return fmt.Errorf("%w note: the name %.40q is not 1 to 32 letters from a to z", topology.ErrInvalid, name)
	}
	return nil
}

func (t *Topology) readDocument(ctx context.Context) ([]byte, error) {
	known := t.latest.Load()
	r, err := t.read(ctx, documentName, known)
	if err == nil && r != known && r.version > 0 {
		var rehomed bool
		if rehomed, err = t.checkHome(ctx); rehomed { // r may be from before MarkCopy
			r, err = t.read(ctx, documentName, r)
		}
	}
	if err == nil && r.version == 0 {
		err = topology.ErrNotFound
	}
	if err != nil {
		return nil, t.wrap(err)
	}
	t.latest.Store(r)
	return r.data, nil
}

// read returns the zero record if there is none.
func (t *Topology) read(ctx context.Context, name string, known *record) (*record, error) {
	ctx, cancel := context.WithTimeout(ctx, t.cfg.Timeout)
	defer cancel()
	r := new(record)
	err := t.db.QueryRowContext(ctx, t.sql.Select, known.tag, t.cfg.Cluster, name).Scan(&r.version, &r.tag, &r.data)
	switch {
	case errors.Is(err, sql.ErrNoRows) || err != nil && t.sql.Missing(err):
		return r, nil
	case err != nil:
		return nil, err
	case r.tag == known.tag:
		return known, nil
	}
	return r, nil
}

func (t *Topology) swap(ctx context.Context, name string, version uint64, data []byte) error {
	conflict := fmt.Errorf("%w: the stored version is not %d", topology.ErrConflict, version)
	if version >= math.MaxInt64 {
		return conflict
	}
	ctx, cancel := context.WithTimeout(ctx, t.cfg.Timeout)
	defer cancel()
	statement, args := t.sql.Insert, []any{int64(version + 1), data, t.cfg.Cluster, name}
	if version > 0 {
		statement, args = t.sql.Update, append(args, int64(version))
	}
	won, err := t.sql.Write(ctx, t.db, statement, args...)
	if err == nil && !won {
		return conflict
	}
	return err
}

func (t *Topology) decode(data []byte) (topology.Document, uint64, error) {
	last := t.parsed.Load()
	if last == nil || !bytes.Equal(data, last.data) {
		doc, err := topology.Unmarshal(data, t.cfg.Options...)
		if err != nil {
			return topology.Document{}, 0, t.wrap(err)
		}
		last = &parsed{data, doc}
		t.parsed.Store(last)
	}
	return last.doc.Clone(), last.doc.Version, nil
}

func (t *Topology) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("shardsql: cluster %q: %w", t.cfg.Cluster, err)
}
