// Csvimport loads a CSV file into shards, in bulk and in parallel, then reads
// the shards back to show that no update was lost or applied out of order.
//
//	go run ./examples/csvimport                # a million generated rows
//	go run ./examples/csvimport -key email -delimiter ';' -out shards users.csv
//
// Each shard is a file that stands in for a database. Memory use does not
// depend on the number of rows or of keys.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"time"
	"unicode/utf8"

	"github.com/sharding/sharding/internal/harness/progress"
	"github.com/sharding/sharding/lanes"
)

const (
	maxShards = 200 // each is an open file
	maxBatch  = 100_000

	progressEvery = 1024 // rows
)

type options struct {
	input, key, out     string
	delimiter           rune
	rows, shards, batch int
	keepTotals          bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "csvimport:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	opts, err := parseOptions(args, stderr)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "csvimport")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	if opts.input == "" {
		opts.input = filepath.Join(scratch, "generated.csv")
		if err := generate(ctx, opts); err != nil {
			return err
		}
	}

	src, err := openSource(opts.input, opts.key, opts.delimiter)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, src.file.Close()) }()
	src.keepTotals = opts.keepTotals
	db, err := createStore(cmp.Or(opts.out, scratch), opts.shards, src.header)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.close(err == nil)) }()

	bar := progress.New(stderr)
	defer bar.Done()
	start := time.Now()
	sent, err := load(ctx, src, db, opts.batch, bar)
	if err != nil {
		return err
	}
	elapsed := time.Since(start)
	if err := db.verify(ctx, sent, bar); err != nil {
		return err
	}
	bar.Done()
	fmt.Fprintf(stderr, "imported in %v\n", elapsed.Round(time.Millisecond))
	report(stdout, src, db, sent)
	return nil
}

// load is the import itself. One goroutine reads while every shard writes.
func load(ctx context.Context, src *source, db *store, batchSize int, bar *progress.Bar) (tally, error) {
	cfg := lanes.Config{
		Layout:    db.layout,
		Lanes:     1, // on each shard, since a file has one writer
		BatchSize: batchSize,
		Delay:     time.Second,
	}
	pool, err := lanes.New(ctx, cfg, func(r row) string { return r.key }, db.insert)
	if err != nil {
		return tally{}, err
	}
	var sent tally
	for {
		r, err := src.next()
		if errors.Is(err, io.EOF) {
			return sent, pool.Close()
		}
		if err == nil {
			err = pool.Submit(ctx, r)
		}
		if err != nil {
			return tally{}, cmp.Or(pool.Close(), err)
		}
		sent.add(r)
		if sent.rows%progressEvery == 0 {
			bar.Set(src.fraction(), fmt.Sprintf("%d rows stored", pool.Checkpoint()))
		}
	}
}

func report(w io.Writer, src *source, db *store, sent tally) {
	if src.titles > 0 {
		fmt.Fprintf(w, "title rows skipped above the header: %d\n", src.titles)
	}
	if src.repeats > 0 {
		fmt.Fprintf(w, "repeats of the header skipped: %d\n", src.repeats)
	}
	for _, s := range db.shards {
		fmt.Fprintf(w, "%-9s %10d rows\n", s.id, s.rows)
	}
	fmt.Fprintf(w, "%-9s %10d rows, checksum %016x\n", "total", sent.rows, sent.checksum)
	fmt.Fprintln(w, "no update was lost: each row is stored once, on its key's shard, in the file's order")
}

func parseOptions(args []string, stderr io.Writer) (options, error) {
	var opts options
	flags := flag.NewFlagSet("csvimport", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		fmt.Fprintln(stderr, "usage: csvimport [flags] [file.csv]\nWithout a file, it imports generated rows.")
		flags.PrintDefaults()
	}
	flags.StringVar(&opts.key, "key", "id", "`name` of the key column")
	delimiter := flags.String("delimiter", ",", "`character` between cells, or \"tab\"")
	flags.StringVar(&opts.out, "out", "", "`directory` in which to keep the shards (default: a temporary one)")
	flags.BoolVar(&opts.keepTotals, "keep-totals", false, "import a row that begins with \"Total\" or \"Sum\", which is otherwise refused")
	flags.IntVar(&opts.rows, "rows", 1_000_000, "rows to generate")
	flags.IntVar(&opts.shards, "shards", 8, "number of shards")
	flags.IntVar(&opts.batch, "batch", 500, "rows in a batch")
	if err := flags.Parse(args); err != nil {
		return opts, err
	}
	opts.input = flags.Arg(0)
	if *delimiter == "tab" || *delimiter == `\t` {
		*delimiter = "\t"
	}
	opts.delimiter, _ = utf8.DecodeRuneInString(*delimiter)
	switch {
	case flags.NArg() > 1:
		return opts, fmt.Errorf("unexpected %q: give the flags first, then one file", flags.Arg(1))
	case utf8.RuneCountInString(*delimiter) != 1:
		return opts, fmt.Errorf("-delimiter %q is neither one character nor \"tab\"", *delimiter)
	case isBlank(opts.key):
		return opts, errors.New("-key is empty")
	case opts.rows < 0:
		return opts, fmt.Errorf("-rows %d is below zero", opts.rows)
	case opts.shards < 1 || opts.shards > maxShards:
		return opts, fmt.Errorf("-shards %d is not between 1 and %d", opts.shards, maxShards)
	case opts.batch < 1 || opts.batch > maxBatch:
		return opts, fmt.Errorf("-batch %d is not between 1 and %d", opts.batch, maxBatch)
	}
	return opts, nil
}
