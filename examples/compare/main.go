// Compare shows how each strategy would spread your own keys and their traffic,
// and says what would spread them better. docs/compare.md is its guide.
//
//	go run ./examples/compare -keys keys.csv -from a,b,c -to a,c,d,e -svg chart.svg
//	cut -f1 access.log | go run ./examples/compare -before :
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/progress"
	"github.com/sharding/sharding/internal/keyfile"
)

const (
	maxGenerated = 50_000_000
	maxShardKeys = 8
)

type config struct {
	keysPath   string
	file       keyfile.Options
	separators []string
	count      int
	skew       float64
	generate   bool // a flag asks for generated keys
	from, to   []sharding.Node
	change     string // from and to, in words
	strategy   string
	all        bool
	svgPath    string
}

func main() {
	var stdin io.Reader = os.Stdin
	if info, err := os.Stdin.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 && !info.Mode().IsRegular() {
		stdin = terminal{os.Stdin}
	}
	if err := run(os.Args[1:], stdin, os.Stdout, os.Stderr); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

// A terminal is a standard input that is read only if -keys asks for it.
type terminal struct{ io.Reader }

func run(args []string, stdin io.Reader, stdout, stderr io.Writer) (err error) {
	cfg, err := parseFlags(args, stderr)
	if err != nil {
		return err
	}
	bar := progress.New(stderr)
	defer bar.Done()
	in := newInput(cfg)
	defer func() { err = errors.Join(err, in.close()) }()
	if err := in.load(cfg, stdin, bar); err != nil {
		return err
	}
	c, err := compare(cfg, in, bar)
	if err != nil {
		return err
	}
	bar.Done()
	if _, err := io.WriteString(stdout, c.String()); err != nil || cfg.svgPath == "" {
		return err
	}
	return c.writeChart(cfg.svgPath)
}

func parseFlags(args []string, stderr io.Writer) (cfg config, err error) {
	flags := flag.NewFlagSet("compare", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.StringVar(&cfg.keysPath, "keys", "", "`file` of keys, with or without counts, or - for standard input")
	cfg.file.AddFlags(flags)
	flags.Func("by", "also try this `column` as the shard key; may be repeated", appendTo(&cfg.file.Columns))
	flags.Func("before", "also try the parts before this `separator` as the shard key; may be repeated", appendTo(&cfg.separators))
	flags.IntVar(&cfg.count, "count", 200000, "keys to generate if none are given")
	flags.Float64Var(&cfg.skew, "skew", 0, "Zipf `exponent` of the generated keys' traffic, such as 1.1")
	from := flags.String("from", "10", "`nodes` now: a count, or IDs separated by commas")
	to := flags.String("to", "", "`nodes` after a change (default: one more)")
	flags.StringVar(&cfg.strategy, "strategy", "", "`name` of the strategy to advise on (default Slots)")
	flags.BoolVar(&cfg.all, "all", false, "list every key to salt or pin")
	flags.StringVar(&cfg.svgPath, "svg", "", "`file` to write a chart to")
	if err := flags.Parse(args); err != nil {
		return cfg, err
	}
	flags.Visit(func(f *flag.Flag) { cfg.generate = cfg.generate || f.Name == "count" || f.Name == "skew" })
	switch {
	case flags.NArg() > 0:
		return cfg, fmt.Errorf("unexpected argument %q: name a file of keys with -keys", flags.Arg(0))
	case cfg.count < 1 || cfg.count > maxGenerated:
		return cfg, fmt.Errorf("-count: %d keys, outside 1 to %d", cfg.count, maxGenerated)
	case !(cfg.skew >= 0 && cfg.skew <= 3):
		return cfg, fmt.Errorf("-skew: %v, outside 0 to 3", cfg.skew)
	case len(cfg.file.Columns)+len(cfg.separators) > maxShardKeys:
		return cfg, fmt.Errorf("-by and -before: at most %d in all", maxShardKeys)
	case cfg.strategy != "" && !slices.ContainsFunc(strategies, func(s strategy) bool { return strings.EqualFold(s.name, cfg.strategy) }):
		return cfg, fmt.Errorf("-strategy: %q is none of HashMod, Jump, Rendezvous, Ring, Slots and KeyRange", cfg.strategy)
	case cfg.svgPath != "" && sameFile(cfg.svgPath, cfg.keysPath):
		return cfg, errors.New("-svg would overwrite the file of keys")
	}
	if cfg.from, err = parseNodes(*from); err != nil {
		return cfg, fmt.Errorf("-from: %w", err)
	}
	if *to == "" {
		cfg.to = oneMore(cfg.from)
	} else if cfg.to, err = parseNodes(*to); err != nil {
		return cfg, fmt.Errorf("-to: %w", err)
	}
	cfg.change = fmt.Sprintf("from %s to %s nodes", describeNodes(*from, cfg.from), describeNodes(*to, cfg.to))
	return cfg, nil
}

func appendTo(list *[]string) func(string) error {
	return func(value string) error {
		if value == "" {
			return errors.New("it is empty")
		}
		*list = append(*list, value)
		return nil
	}
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
