package redis

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/migrate"
)

const (
	kindString = "string"
	missing    = -2 // PEXPIRETIME's reply for no such key
)

var errDamagedBatch = errors.New("redis: damaged batch")

// A row is one key on its way. Batches are never saved, so their encoding may change.
type row struct {
	key, kind string
	expiry    uint64 // in Unix milliseconds; 0 for never
	value     string // the string itself, or a DUMP of any other kind
}

func appendText(data []byte, text string) []byte {
	return append(binary.AppendUvarint(data, uint64(len(text))), text...)
}

// readBatch exports the first of keys, and as many more as fit. It returns how many it read.
func (s *Store) readBatch(ctx context.Context, keys []string) (batch migrate.Batch, read int, err error) {
	reply, err := exportScript.Run(ctx, s.client, keys, stepBytes).Slice()
	if err != nil {
		return batch, 0, err
	}
	read = len(reply) / 2
	for i, key := range keys[:read] {
		expiry := reply[2*i].(int64)
		if expiry == missing {
			continue
		}
		start := len(batch.Data)
		data := appendText(binary.AppendUvarint(batch.Data, uint64(max(expiry, 0))), key)
		switch value := reply[2*i+1].(type) {
		case string:
			data = appendText(appendText(data, kindString), value)
			batch.Sum += xxhash.Sum64(data[start:])
		case []any:
			kind, dump := value[0].(string), value[1].(string)
			contents, err := s.hashContents(ctx, key, kind, value[2].([]any))
			if err != nil {
				return batch, 0, err
			}
			data = appendText(data, kind)
			batch.Sum += xxhash.Sum64(binary.AppendUvarint(slices.Clip(data[start:]), contents))
			data = appendText(data, dump)
		}
		batch.Data = data
		batch.Rows++
	}
	return batch, read, nil
}

// hashContents adds up a hash of each element of a collection, given its first
// page. A hash of the dump would not do: dumps of equal values differ with the
// order of a hash table, and with the server's version and settings.
//
// A key that changes between pages gets a wrong sum, but it is marked too.
func (s *Store) hashContents(ctx context.Context, key, kind string, page []any) (sum uint64, err error) {
	width := 1
	if kind == "hash" || kind == "zset" {
		width = 2
	}
	var position uint64
	var text []byte
	for {
		for element := range slices.Chunk(page[1].([]any), width) {
			text = appendText(text[:0], element[0].(string))
			switch kind {
			case "hash":
				text = append(text, element[1].(string)...)
			case "zset":
				text = appendScore(text, element[1].(string))
			case "list", "stream":
				text = binary.AppendUvarint(text, position)
			}
			sum += xxhash.Sum64(text)
			position++
		}
		cursor := page[0].(string)
		if cursor == "0" {
			return sum, nil
		}
		if page, err = pageScript.Run(ctx, s.client, []string{key}, kind, cursor).Slice(); err != nil {
			return 0, err
		}
	}
}

// appendScore writes equal scores alike. Versions print different numbers of
// digits, and only some encodings keep the sign of zero.
func appendScore(text []byte, score string) []byte {
	number, err := strconv.ParseFloat(score, 64)
	switch {
	case err != nil:
		return append(text, score...)
	case number == 0:
		return text
	default:
		return strconv.AppendFloat(text, number, 'x', -1, 64)
	}
}

func decodeRows(data []byte) ([]row, error) {
	var rows []row
	text := string(data) // one copy, which the rows share
	for at := 0; at < len(data); {
		var r row
		var n int
		if r.expiry, n = binary.Uvarint(data[at:]); n <= 0 {
			return nil, errDamagedBatch
		}
		at += n
		for _, field := range []*string{&r.key, &r.kind, &r.value} {
			size, n := binary.Uvarint(data[at:])
			if n <= 0 || size > uint64(len(data)-at-n) {
				return nil, errDamagedBatch
			}
			*field = text[at+n:][:size]
			at += n + int(size)
		}
		rows = append(rows, r)
	}
	return rows, nil
}
