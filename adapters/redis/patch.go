package redis

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sharding/sharding/migrate"
)

// expiryMargin is how long a key's copy must have left to live to be patched.
// One that might expire before its new expiry arrives is sent whole.
const expiryMargin = 10 * time.Second

// A change is what some entries of the log, which lua/track.lua writes, say of one key.
type change struct {
	key, slot  string
	whole      bool
	elements   []string
	wholeUntil int64 // the earliest expiry that the key's copy may have; 0 for none
}

var errStopped = errors.New("the caller wants no more")

// Patches implements [migrate.Patcher]. A round has the changes that were made
// before it began: by element for a large hash, set or sorted set, and otherwise whole.
func (s *Store) Patches(ctx context.Context, scope migrate.Scope, epoch uint64) iter.Seq2[migrate.Patch, error] {
	return func(yield func(migrate.Patch, error) bool) {
		r := round{store: s, scope: scope, epoch: epoch, yield: yield}
		if err := r.run(ctx); err != nil && !errors.Is(err, errStopped) {
			yield(migrate.Patch{}, err)
		}
	}
}

type round struct {
	store   *Store
	scope   migrate.Scope
	epoch   uint64
	yield   func(migrate.Patch, error) bool
	receipt []byte // the round's last version and the server's boot, until a patch has carried it
}

func (r *round) run(ctx context.Context) error {
	if err := r.store.flushMarks(ctx, r.epoch); err != nil {
		return err
	}
	size := stepSizeOf(r.scope).keys
	for after, last := "0", "+inf"; ; {
		reply, err := r.store.run(ctx, changesScript, marking(r.scope, r.epoch), nil, after, last, size).StringSlice()
		if err != nil || len(reply) == 1 {
			return err
		}
		if after == "0" {
			last, _, _ = strings.Cut(reply[0], " ")
			r.receipt = []byte(reply[0])
		}
		page := reply[1:]
		after = page[len(page)-1]
		whole, partial, err := changesOf(page, time.Now().Add(expiryMargin))
		if err != nil {
			return err
		}
		if err := r.sendWhole(ctx, whole); err != nil {
			return err
		}
		if err := r.sendElements(ctx, partial, after); err != nil || len(page) < 2*size {
			return err
		}
	}
}

// changesOf reads a page of entries and their versions.
func changesOf(page []string, soon time.Time) (whole []string, partial []*change, err error) {
	byKey := map[string]*change{}
	for pair := range slices.Chunk(page, 2) {
		slot, rest, _ := strings.Cut(pair[0], " ")
		digits, rest, _ := strings.Cut(rest, " ")
		size, err := strconv.Atoi(digits)
		if err != nil || size < 0 || size >= len(rest) {
			return nil, nil, fmt.Errorf("%w: the change log has %.80q", ErrFormat, pair[0])
		}
		key, tag, detail := rest[:size], rest[size], rest[size+1:]
		c := byKey[key]
		if c == nil {
			c = &change{key: key, slot: slot}
			byKey[key], partial = c, append(partial, c)
		}
		c.note(tag, detail, soon)
	}
	for _, c := range partial {
		if c.whole {
			whole = append(whole, c.key)
		}
	}
	return whole, slices.DeleteFunc(partial, func(c *change) bool { return c.whole }), nil
}

func (c *change) note(tag byte, detail string, soon time.Time) {
	if tag == 'e' {
		c.elements = append(c.elements, detail)
		return
	}
	switch expiry, err := strconv.ParseInt(detail, 10, 64); {
	case tag != 'x' || err != nil || expiry > 0 && expiry < soon.UnixMilli():
		c.whole = true
	case expiry > 0 && (c.wholeUntil == 0 || expiry < c.wholeUntil):
		c.wholeUntil = expiry
	}
}

func newPatch() *builder {
	b := new(builder)
	b.add("verify", "")
	return b
}

func (r *round) send(b *builder, changes int) error {
	patch := migrate.Patch{Batch: migrate.Batch{Data: b.Data, Rows: changes}, Receipt: r.receipt}
	if r.receipt = nil; !r.yield(patch, nil) {
		return errStopped
	}
	return nil
}

func (r *round) sendWhole(ctx context.Context, keys []string) error {
	e := exporter{store: r.store, size: stepSizeOf(r.scope), keys: keys}
	for len(e.keys) > 0 {
		b, left := newPatch(), len(e.keys)
		if left == len(keys) && e.kind == "" {
			b.spread("UNLINK", keys[0], keys) // those that no longer exist will not come again
		}
		if err := e.next(ctx, b); err != nil {
			return err
		}
		if err := r.send(b, left-len(e.keys)); err != nil {
			return err
		}
	}
	return nil
}

// sendElements sends changes that the log has up to a version.
func (r *round) sendElements(ctx context.Context, changes []*change, version string) error {
	commands, err := r.store.commands(ctx)
	for err == nil && len(changes) > 0 {
		var keys []string
		args := []any{stepSizeOf(r.scope).bytes, commands.fieldsExpire(), version}
		for _, c := range changes {
			keys, args = append(keys, c.key), append(args, c.slot, len(c.elements))
			for _, name := range c.elements {
				args = append(args, name)
			}
		}
		var rows []any
		if rows, err = r.store.eval(ctx, elementsScript, keys, args...).Slice(); err != nil {
			break
		}
		b := newPatch()
		for _, row := range rows {
			if changes[0].addTo(b, row.([]any)) {
				changes = changes[1:]
			}
		}
		err = r.send(b, b.Rows)
	}
	return err
}

// addTo adds what lua/elements.lua read of the key, and reports whether that was all.
func (c *change) addTo(b *builder, row []any) (done bool) {
	name, expiry, count, values, expiries := row[0].(string), row[1].(int64), row[2].(int64), row[3].([]any), row[4].([]any)
	b.Rows += max(len(values), 1)
	kind := collections[name]
	if kind.remove == "" { // the key has ended, or is of a new kind and marked to be sent whole
		b.add("UNLINK", c.key)
		return true
	}
	var present []element
	var absent []string
	for i, value := range values {
		e := element{name: c.elements[i]}
		if len(expiries) > 0 {
			e.expiry = max(expiries[i].(int64), 0)
		}
		var ok bool
		if e.value, ok = value.(string); ok {
			present = append(present, e)
		} else {
			absent = append(absent, e.name)
		}
	}
	b.add("retype", c.key, name)
	b.addElements(c.key, kind, present)
	b.spread(kind.remove, c.key, absent)
	if c.elements = c.elements[len(values):]; len(c.elements) > 0 {
		return false
	}
	b.add("settle", c.key, name, decimal(count), decimal(max(expiry, 0)), decimal(c.wholeUntil))
	return true
}

// Acknowledge implements [migrate.Patcher].
func (s *Store) Acknowledge(ctx context.Context, scope migrate.Scope, epoch uint64, receipt []byte) error {
	if err := s.flushMarks(ctx, epoch); err != nil {
		return err
	}
	size := stepSizeOf(scope).marks
	version, boot, _ := strings.Cut(string(receipt), " ")
	for {
		if cleared, err := s.run(ctx, acknowledgeScript, marking(scope, epoch), nil, version, boot, size).Int(); err != nil || cleared < size {
			return err
		}
	}
}
