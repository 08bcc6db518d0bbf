package redis

import (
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

// encodeBatch turns the reply of lua/export.lua into a batch.
func encodeBatch(keys []string, reply []any) migrate.Batch {
	var batch migrate.Batch
	var scratch []byte
	for i, key := range keys {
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
			// Dumps of equal values differ, with the order of a hash table and
			// with the server's version and settings, so the contents are hashed.
			kind := value[0].(string)
			data = appendText(data, kind)
			scratch = binary.AppendUvarint(append(scratch[:0], data[start:]...), hashContents(kind, value[2].([]any)))
			batch.Sum += xxhash.Sum64(scratch)
			data = appendText(data, value[1].(string))
		}
		batch.Data = data
		batch.Rows++
	}
	return batch
}

// hashContents adds up a hash of each element. That of a list or stream
// includes its position.
func hashContents(kind string, items []any) uint64 {
	width := 1
	if kind == "hash" || kind == "zset" {
		width = 2
	}
	var sum, position uint64
	var text []byte
	for element := range slices.Chunk(items, width) {
		text = appendText(text[:0], element[0].(string))
		switch kind {
		case "set":
		case "hash":
			text = append(text, element[1].(string)...)
		case "zset":
			text = appendScore(text, element[1].(string))
		default:
			text = binary.AppendUvarint(text, position)
		}
		sum += xxhash.Sum64(text)
		position++
	}
	return sum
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
