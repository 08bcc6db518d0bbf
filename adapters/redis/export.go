package redis

import (
	"context"
	"encoding/binary"
	"iter"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/migrate"
)

const missing = -2 // PEXPIRETIME's reply for no such key

// An exporter turns keys into batches. A large collection takes several.
type exporter struct {
	store *Store
	size  stepSize
	keys  []string // those not yet finished

	// These are set while the first of keys is part done.
	kind, cursor string
	position     uint64

	scratch []byte
}

// next reads as much as one step allows into b.
func (e *exporter) next(ctx context.Context, b *builder) error {
	commands, err := e.store.commands(ctx)
	if err != nil {
		return err
	}
	keys, args := e.keys[:min(len(e.keys), e.size.keys)], []any{e.size.bytes, commands.fieldsExpire()}
	if e.kind != "" {
		keys, args = keys[:1], append(args, e.kind, e.cursor)
	}
	reply, err := e.store.eval(ctx, exportScript, keys, args...).Slice()
	if err != nil {
		return err
	}
	for i, key := range keys[:len(reply)/2] {
		expiry := reply[2*i].(int64)
		switch value, isString := reply[2*i+1].(string); {
		case expiry == missing && e.kind != "":
			b.add("UNLINK", key) // it ended between two pieces
		case expiry == missing:
		case isString:
			e.addString(b, key, value, max(expiry, 0))
		case !e.addPiece(b, key, reply[2*i+1].([]any), max(expiry, 0)):
			return nil
		}
		e.keys, e.kind, e.position = e.keys[1:], "", 0
	}
	return nil
}

func (e *exporter) addString(b *builder, key, value string, expiry int64) {
	if expiry == 0 {
		b.add("MSET", key, value)
	} else {
		b.add("SET", key, value, "PXAT", decimal(expiry))
	}
	b.Rows++
	b.Sum += e.hash(key, "string", value, uint64(expiry))
}

// addPiece reports whether the piece was the key's last. A collection gets its
// expiry only then, so that the target cannot expire or evict half of it.
func (e *exporter) addPiece(b *builder, key string, piece []any, expiry int64) (last bool) {
	first := e.kind == ""
	e.kind, e.cursor = piece[0].(string), piece[1].(string)
	elements := elementsOf(e.kind, piece[2].([]any), piece[3].([]any))
	if first {
		b.add("UNLINK", key)
	}
	if kind, ok := collections[e.kind]; ok {
		b.addElements(key, kind, elements)
	} else if first {
		b.add("RESTORE", key, "0", piece[4].(string))
	}
	b.Sum += e.hashElements(key, elements)
	if e.cursor != "0" {
		return false
	}
	if expiry > 0 {
		b.add("PEXPIREAT", key, decimal(expiry))
	}
	b.Rows++
	b.Sum += e.hash(key, e.kind, "", uint64(expiry))
	return true
}

func elementsOf(kind string, items, expiries []any) []element {
	width := 1
	if kind == "hash" || kind == "zset" {
		width = 2
	}
	elements := make([]element, 0, len(items)/width)
	for i := range len(items) / width {
		e := element{name: items[i*width].(string)}
		if width == 2 {
			e.value = items[i*width+1].(string)
		}
		if len(expiries) > 0 {
			if expiries[i].(int64) == missing { // a scan may list a field that has expired
				continue
			}
			e.expiry = max(expiries[i].(int64), 0)
		}
		elements = append(elements, e)
	}
	return elements
}

// hashElements adds up a hash of each element, which depends neither on the
// order of a hash table nor on where the pieces end.
//
// It leaves out fields that expire within an hour or two. A hash may lose one
// every millisecond, and would never be found equal on two servers.
func (e *exporter) hashElements(key string, elements []element) (sum uint64) {
	horizon := time.Now().Truncate(time.Hour).Add(2 * time.Hour).UnixMilli()
	for _, element := range elements {
		switch {
		case e.kind == "list" || e.kind == "stream":
			sum += e.hash(key, element.name, "", e.position)
			e.position++
		case e.kind == "zset":
			sum += e.hash(key, element.name, plainScore(element.value), 0)
		case element.expiry == 0 || element.expiry > horizon:
			sum += e.hash(key, element.name, element.value, uint64(element.expiry))
		}
	}
	return sum
}

func (e *exporter) hash(key, name, value string, number uint64) uint64 {
	e.scratch = append(binary.AppendUvarint(appendText(appendText(e.scratch[:0], key), name), number), value...)
	return xxhash.Sum64(e.scratch)
}

// plainScore writes equal scores alike. Versions print different numbers of
// digits, and only some encodings keep the sign of zero.
func plainScore(score string) string {
	number, err := strconv.ParseFloat(score, 64)
	switch {
	case err != nil:
		return score
	case number == 0:
		return ""
	default:
		return strconv.FormatFloat(number, 'x', -1, 64)
	}
}

// Export implements [migrate.Store]. A key is one row, which is counted in the
// batch that ends it.
func (s *Store) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	return func(yield func(migrate.Batch, error) bool) {
		pages := s.Keys(ctx, scope)
		if len(scope.Keys) > 0 {
			pages = func(yield func([]string, error) bool) { yield(scope.Keys, nil) }
		}
		e := exporter{store: s, size: stepSizeOf(scope)}
		for keys, err := range pages {
			for e.keys = keys; err == nil && len(e.keys) > 0; {
				var b builder
				if err = s.unguardedWrite(scope.Mover); err != nil {
					break
				}
				if err = e.next(ctx, &b); err == nil && (len(b.Data) > 0 || b.Rows > 0 || b.Sum != 0) && !yield(b.Batch, nil) {
					return
				}
			}
			if err != nil {
				yield(migrate.Batch{}, err)
				return
			}
		}
	}
}
