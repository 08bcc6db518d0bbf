package keyfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/internal/hashing"
)

const (
	partBits    = 10
	parts       = 1 << partBits
	tallyMemory = 64 << 20
)

// A Tally adds up the counts of each key, exactly and in bounded memory. It
// deals the rows into parts by their hash, and adds up one part at a time,
// which fits the processor's cache. What memory cannot hold goes to a temporary
// file. Close it to remove that.
type Tally struct {
	runs        [parts]run
	size, limit int // bytes in runs

	file   *os.File
	spills [][parts + 1]int64 // where each run of each spill starts
	part   int                // the one that All has reached
	err    error
}

// A run is rows, each written as its count, its key's length and its key.
type run []byte

func (r run) with(key string, count float64) run {
	r = binary.LittleEndian.AppendUint64(r, math.Float64bits(count))
	return append(binary.AppendUvarint(r, uint64(len(key))), key...)
}

// sums holds keys in the order in which they first came.
type sums struct {
	indexOf map[string]int32
	keys    []string
	counts  []float64
}

func (s *sums) reset() {
	if clear(s.indexOf); s.indexOf == nil {
		s.indexOf = map[string]int32{}
	}
	clear(s.keys)
	s.keys, s.counts = s.keys[:0], s.counts[:0]
}

func (s *sums) add(r run) {
	text := string(r)
	for at := 0; at < len(r); {
		count := math.Float64frombits(binary.LittleEndian.Uint64(r[at:]))
		length, n := binary.Uvarint(r[at+8:])
		at += 8 + n + int(length)
		key := text[at-int(length) : at]
		if i, known := s.indexOf[key]; known {
			s.counts[i] += count
		} else {
			s.indexOf[key], s.keys, s.counts = int32(len(s.keys)), append(s.keys, key), append(s.counts, count)
		}
	}
}

// NewTally returns one of so many tallies that share the memory.
func NewTally(sharers int) *Tally { return &Tally{limit: tallyMemory / sharers} }

// Add counts a key, and does not keep it.
func (t *Tally) Add(key string, count float64) error {
	// Mixing keeps a part from being a stretch of a ring.
	r := &t.runs[hashing.Mix(xxhash.Sum64String(key))>>(64-partBits)]
	t.size -= len(*r)
	*r = r.with(key, count)
	if t.size += len(*r); t.size <= t.limit {
		return nil
	}
	if t.compact(); t.size <= t.limit/2 {
		return nil
	}
	if err := t.spill(); err != nil {
		return fmt.Errorf("too many keys for memory, and %w", err)
	}
	return nil
}

// compact leaves each key in memory only once.
func (t *Tally) compact() {
	var s sums
	for part, r := range t.runs {
		s.reset()
		s.add(r)
		compacted := make(run, 0, min(len(r), t.limit/parts))
		for i, key := range s.keys {
			compacted = compacted.with(key, s.counts[i])
		}
		t.runs[part], t.size = compacted, t.size-len(r)+len(compacted)
	}
}

func (t *Tally) spill() (err error) {
	var starts [parts + 1]int64
	if t.file == nil {
		if t.file, err = os.CreateTemp("", "sharding-keys-"); err != nil {
			return err
		}
		// Where an open file can be removed, not even a kill then leaves the keys behind.
		_ = os.Remove(t.file.Name())
	} else {
		starts[0] = t.spills[len(t.spills)-1][parts]
	}
	for part, r := range t.runs {
		if _, err := t.file.Write(r); err != nil {
			return err
		}
		t.runs[part], starts[part+1] = r[:0], starts[part]+int64(len(r))
	}
	t.spills, t.size = append(t.spills, starts), 0
	return nil
}

// All yields each key once, in an order of which any start is a fair sample. Check [Tally.Err] afterwards.
func (t *Tally) All(yield func(key string, count float64) bool) {
	var s sums
	var spilled run
	for t.part = range parts {
		s.reset()
		for i := range t.spills {
			start, end := t.spills[i][t.part], t.spills[i][t.part+1]
			spilled = slices.Grow(spilled[:0], int(end-start))[:end-start]
			if _, err := t.file.ReadAt(spilled, start); err != nil {
				t.err = err
				return
			}
			s.add(spilled)
		}
		s.add(t.runs[t.part])
		for i, key := range s.keys {
			if !yield(key, s.counts[i]) {
				return
			}
		}
	}
}

// Sample returns up to size keys, taken evenly from all that differ, in at most 32 MB.
func (t *Tally) Sample(size int) []string {
	var sample []string
	bytes := 0
	for key := range t.All {
		if bytes += len(key); len(sample) == size || bytes > tallyMemory/2 {
			break
		}
		sample = append(sample, strings.Clone(key))
	}
	return sample
}

// Fraction says how far [Tally.All] has come.
func (t *Tally) Fraction() float64 { return float64(t.part) / parts }

// Err returns the failure, if any, that cut [Tally.All] or [Tally.Sample] short.
func (t *Tally) Err() error { return t.err }

// Close removes the temporary file.
func (t *Tally) Close() error {
	if t.file == nil {
		return nil
	}
	closeErr := t.file.Close()
	if err := os.Remove(t.file.Name()); !errors.Is(err, os.ErrNotExist) {
		return errors.Join(closeErr, err)
	}
	return closeErr
}
