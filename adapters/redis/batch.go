package redis

import (
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"github.com/sharding/sharding/migrate"
)

// argsPerCommand is even, and far below what Lua can unpack.
const argsPerCommand = 1000

var errDamagedBatch = errors.New("redis: damaged batch")

// A builder fills a batch, whose data is the commands that lua/import.lua is to
// run. Batches are never saved, so their encoding may change.
type builder struct{ migrate.Batch }

func appendText(data []byte, text string) []byte {
	return append(binary.AppendUvarint(data, uint64(len(text))), text...)
}

func (b *builder) add(name, key string, args ...string) {
	b.Data = appendText(appendText(binary.AppendUvarint(b.Data, uint64(2+len(args))), name), key)
	for _, arg := range args {
		b.Data = appendText(b.Data, arg)
	}
}

// spread adds as many commands as args need, which may be none.
func (b *builder) spread(name, key string, args []string) {
	for some := range slices.Chunk(args, argsPerCommand) {
		b.add(name, key, some...)
	}
}

// An element is a field of a hash, a member of a set or a sorted set, or an item of a list.
type element struct {
	name, value string // only a hash and a sorted set have values
	expiry      int64  // of a field, in Unix milliseconds; 0 for never
}

// A collection says how to add elements to one kind of key, and remove them.
type collection struct {
	add, remove string
	args        func(args []string, e element) []string
}

func nameOnly(args []string, e element) []string { return append(args, e.name) }

// collections are the kinds that travel as elements. Unlike a dump, those can
// be divided, and every server reads them.
var collections = map[string]collection{
	"hash": {"HSET", "HDEL", func(args []string, e element) []string { return append(args, e.name, e.value) }},
	"zset": {"ZADD", "ZREM", func(args []string, e element) []string { return append(args, e.value, e.name) }},
	"set":  {"SADD", "SREM", nameOnly},
	"list": {"RPUSH", "", nameOnly},
}

func (b *builder) addElements(key string, kind collection, elements []element) {
	args := make([]string, 0, 2*len(elements))
	for _, e := range elements {
		args = kind.args(args, e)
	}
	b.spread(kind.add, key, args)
	for _, e := range elements {
		if e.expiry > 0 {
			b.add("HPEXPIREAT", key, decimal(e.expiry), "FIELDS", "1", e.name)
		}
	}
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// importArgs returns a batch's commands, each after its length. It gathers the
// strings that never expire into few commands, which saves the server much time.
func importArgs(data []byte) ([]any, error) {
	var others, plain []any
	text := string(data) // one copy, which the arguments share
	var command []any
	for at := 0; at < len(data); {
		count, n := binary.Uvarint(data[at:])
		if at += n; n <= 0 || count < 2 {
			return nil, errDamagedBatch
		}
		command = command[:0]
		for range count {
			size, n := binary.Uvarint(data[at:])
			if n <= 0 || size > uint64(len(data)-at-n) {
				return nil, errDamagedBatch
			}
			command = append(command, text[at+n:][:size])
			at += n + int(size)
		}
		if command[0] == "MSET" {
			plain = append(plain, command[1:]...)
		} else {
			others = append(append(others, count), command...)
		}
	}
	for pairs := range slices.Chunk(plain, argsPerCommand) {
		others = append(append(others, 1+len(pairs), "MSET"), pairs...)
	}
	return others, nil
}
