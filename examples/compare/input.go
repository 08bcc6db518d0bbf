package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/sharding/sharding/internal/harness/progress"
	"github.com/sharding/sharding/internal/keyfile"
)

const progressEvery = 1 << 14 // rows or keys

// An input is the keys, added up in each way that they might be sharded.
type input struct {
	whole     *keyfile.Tally
	shardKeys []*shardKey
	notes     []string

	rows     int
	counted  bool // some row has a count other than 1
	ascents  int  // rows whose key sorts after the one before
	previous string
}

// A shardKey is a part of a row by which to place it.
type shardKey struct {
	name  string
	of    func(keyfile.Row) (part string, found bool)
	tally *keyfile.Tally
	// optional means that it is worth showing only if some key has it.
	optional, found bool
}

func newInput(cfg config) *input {
	in := &input{}
	for i, column := range cfg.file.Columns {
		in.shardKeys = append(in.shardKeys, &shardKey{
			name: fmt.Sprintf("column %q", column),
			of:   func(row keyfile.Row) (string, bool) { return row.Others[i], true },
		})
	}
	for _, separator := range cfg.separators {
		for i, nth := range []string{"first", "second", "third"} {
			in.shardKeys = append(in.shardKeys, &shardKey{
				name:     fmt.Sprintf("before the %s %q", nth, separator),
				of:       func(row keyfile.Row) (string, bool) { return before(row.Key, separator, i+1) },
				optional: i > 0,
			})
		}
	}
	in.whole = keyfile.NewTally(1 + len(in.shardKeys))
	for _, k := range in.shardKeys {
		k.tally = keyfile.NewTally(1 + len(in.shardKeys))
	}
	return in
}

// before returns the part of key before the nth separator, or all of it if there are fewer.
func before(key, separator string, n int) (part string, found bool) {
	rest := key
	for range n {
		if _, rest, found = strings.Cut(rest, separator); !found {
			return key, false
		}
	}
	return key[:len(key)-len(rest)-len(separator)], true
}

func (in *input) load(cfg config, stdin io.Reader, bar *progress.Bar) error {
	if cfg.keysPath != "" && cfg.keysPath != "-" {
		file, err := os.Open(cfg.keysPath)
		if err != nil {
			return err
		}
		return errors.Join(in.read(cfg, cfg.keysPath, file, bar), file.Close())
	}
	if _, typed := stdin.(terminal); cfg.keysPath == "" && (cfg.generate || typed) {
		return in.generate(cfg, bar)
	}
	piped := bufio.NewReader(stdin)
	if _, err := piped.Peek(1); cfg.keysPath == "" && errors.Is(err, io.EOF) {
		return in.generate(cfg, bar)
	}
	return in.read(cfg, "standard input", piped, bar)
}

func (in *input) read(cfg config, name string, file io.Reader, bar *progress.Bar) error {
	r, err := keyfile.NewReader(file, cfg.file)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	err = r.Each(func(row keyfile.Row) error {
		if in.rows%progressEvery == 0 {
			bar.Set(fractionRead(file), fmt.Sprintf("%s rows read", grouped(float64(in.rows))))
		}
		return in.add(row)
	})
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	in.notes = r.Notes()
	return nil
}

// fractionRead is 0 for a pipe.
func fractionRead(r io.Reader) float64 {
	file, ok := r.(*os.File)
	if !ok {
		return 0
	}
	info, statErr := file.Stat()
	offset, seekErr := file.Seek(0, io.SeekCurrent)
	if statErr != nil || seekErr != nil {
		return 0
	}
	return float64(offset) / float64(info.Size())
}

func (in *input) generate(cfg config, bar *progress.Bar) error {
	if len(cfg.file.Columns) > 0 {
		return errors.New("-by needs a table: name one with -keys")
	}
	in.notes = []string{"these keys are generated: give your own with -keys"}
	for i := range cfg.count {
		if i%progressEvery == 0 {
			bar.Set(float64(i)/float64(cfg.count), "generating keys")
		}
		count := math.Round(math.Pow(float64(cfg.count)/float64(i+1), cfg.skew))
		if err := in.add(keyfile.Row{Key: "user:" + strconv.Itoa(i+1), Count: count}); err != nil {
			return err
		}
	}
	return nil
}

func (in *input) add(row keyfile.Row) error {
	in.rows++
	in.counted = in.counted || row.Count != 1
	if row.Key > in.previous {
		in.ascents++
	}
	in.previous = row.Key
	for _, k := range in.shardKeys {
		part, found := k.of(row)
		k.found = k.found || found
		if err := k.tally.Add(part, row.Count); err != nil {
			return err
		}
	}
	return in.whole.Add(row.Key, row.Count)
}

// ascending reports whether the rows of a log are in the order of their keys.
// Counts come from sorting or grouping, so their order says nothing.
func (in *input) ascending() bool { return !in.counted && in.rows >= 100 && in.ascents >= in.rows/10*9 }

func (in *input) close() error {
	errs := []error{in.whole.Close()}
	for _, k := range in.shardKeys {
		errs = append(errs, k.tally.Close())
	}
	return errors.Join(errs...)
}
