package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/sharding/sharding/internal/secret"
)

// name returns a node's ID or a key as one word, which a terminal shows and does not obey.
func name(s string) string {
	if s == "" || !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return r == ' ' || r == '"' || !unicode.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return s
}

// printable escapes all that is not text, a tab or a newline.
func printable(s string) string {
	var text strings.Builder
	for _, r := range strings.ToValidUTF8(s, "\ufffd") {
		if r == '\n' || r == '\t' || unicode.IsPrint(r) {
			text.WriteRune(r)
		} else {
			text.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return text.String()
}

// text is where output for people goes.
func (a *app) text() io.Writer {
	if a.json {
		return io.Discard
	}
	return a.stdout
}

// say prints a line.
func (a *app) say(format string, args ...any) {
	fmt.Fprintln(a.text(), printable(fmt.Sprintf(format, args...)))
}

// table prints rows in columns, under a heading whose cells are divided by tabs.
func (a *app) table(heading string, rows [][]string) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, heading)
	for _, row := range rows {
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // a Builder does not fail
	for line := range strings.Lines(aligned.String()) {
		a.say("%s", strings.TrimRight(line, " \n"))
	}
}

// longTable is table for rows that may be none, or too many to read.
func (a *app) longTable(heading string, rows [][]string) {
	const shown = 40
	if len(rows) > 0 {
		a.table(heading, rows[:min(len(rows), shown)])
	}
	if len(rows) > shown {
		a.say("and %s more, which --json lists", number(len(rows)-shown))
	}
}

// bar draws part of a whole, on a terminal only.
func (a *app) bar(part, whole float64) string {
	const width = 16
	if a.columns == 0 {
		return ""
	}
	var filled int
	if whole > 0 {
		filled = int(math.Round(width * min(max(part/whole, 0), 1)))
	}
	return strings.Repeat("█", filled) + strings.Repeat("░", width-filled)
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func number[N int | int64](n N) string { return humanize.Comma(int64(n)) }

func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// writeJSON prints the fields of result, which may be nil, with those that every object has.
func (a *app) writeJSON(result any, failure error, next string) error {
	verdict := struct {
		OK    bool   `json:"ok"`
		Error string `json:"error,omitempty"`
		Next  string `json:"next,omitempty"`
	}{OK: failure == nil}
	if failure != nil {
		verdict.Error, verdict.Next = explain(failure), secret.Redact(next)
	}
	fields := map[string]json.RawMessage{}
	for _, part := range []any{verdict, result} {
		data, err := json.Marshal(part)
		if err == nil && part != nil {
			err = json.Unmarshal(data, &fields)
		}
		if err != nil {
			return err
		}
	}
	data, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	var line []byte
	for _, r := range string(data) { // JSON leaves bare some characters that terminals obey
		if unicode.IsPrint(r) {
			line = utf8.AppendRune(line, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	_, err = a.stdout.Write(append(line, '\n'))
	return err
}

func indented(lines string) string { return strings.ReplaceAll(lines, "\n", "\n    ") }
