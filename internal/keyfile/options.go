// Package keyfile reads a user's keys: one on each line, or with counts as
// uniq -c, a CSV or a TSV export gives them. docs/compare.md has the rules.
package keyfile

import (
	"flag"
	"fmt"
	"strings"
)

// Options settle what a file leaves open. The zero value goes by the file alone.
type Options struct {
	Format, Delimiter string
	Key, Weight       string // columns, by name or number
	Decimal           string
	Header            bool
	Columns           []string // others to read with the key
}

// AddFlags defines the flags that errors and notes name.
func (o *Options) AddFlags(flags *flag.FlagSet) {
	flags.StringVar(&o.Format, "format", "", "`form` of the file: lines, uniq (as from uniq -c), csv or tsv (default: as it looks)")
	flags.StringVar(&o.Delimiter, "delimiter", "", "`character` between a table's cells, or tab or space")
	flags.StringVar(&o.Key, "key", "", "`column` of the keys, by name or number")
	flags.StringVar(&o.Weight, "weight", "", "`column` of the counts, by name or number, or none")
	flags.StringVar(&o.Decimal, "decimal", "", "decimal `mark` of the counts: dot or comma")
	flags.BoolVar(&o.Header, "header", false, "take the first row for a header, whatever it looks like")
}

// A format is how a file's lines are cut up.
type format string

const (
	anyFormat   format = ""
	linesFormat format = "lines"
	uniqFormat  format = "uniq"
	csvFormat   format = "csv"
	tsvFormat   format = "tsv"
)

// settings are checked Options.
type settings struct {
	Options
	format     format
	delimiters string // those that the file may have, the likeliest first
	mark       decimalMark
}

func (o Options) check() (settings, error) {
	s := settings{Options: o, format: format(strings.ToLower(o.Format))}
	var known bool
	if s.delimiters, known = map[format]string{
		anyFormat: "\t;,| ", linesFormat: "", uniqFormat: "", csvFormat: ";,", tsvFormat: "\t",
	}[s.format]; !known {
		return s, fmt.Errorf("-format %q is none of lines, uniq, csv and tsv", o.Format)
	}
	if s.mark, known = map[string]decimalMark{"": unknownMark, "dot": dot, ".": dot, "comma": comma, ",": comma}[strings.ToLower(o.Decimal)]; !known {
		return s, fmt.Errorf("-decimal %q is neither dot nor comma", o.Decimal)
	}
	if o.Delimiter == "" {
		return s, nil
	}
	if s.delimiters == "" {
		return s, fmt.Errorf("-format %s has no cells, so it takes no -delimiter", s.format)
	}
	s.format = csvFormat
	s.delimiters = strings.NewReplacer("tab", "\t", `\t`, "\t", "space", " ", "comma", ",", "semicolon", ";").Replace(o.Delimiter)
	if len(s.delimiters) != 1 || s.delimiters == `"` {
		return s, fmt.Errorf("-delimiter %q is not tab, space or one ASCII character other than a quote", o.Delimiter)
	}
	return s, nil
}

func (s *settings) noWeight() bool { return strings.EqualFold(s.Weight, "none") }
