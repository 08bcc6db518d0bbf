package main

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"
)

func (c *comparison) title() string {
	return fmt.Sprintf("%s with %s, %s", counted(float64(c.Keys), "key"), counted(c.Traffic, "request"), c.change)
}

func (c *comparison) String() string {
	var text strings.Builder
	fmt.Fprintln(&text, c.title())
	for _, note := range c.input.notes {
		fmt.Fprintf(&text, "  %s\n", note)
	}
	c.writeStrategies(&text)
	c.writeShardKeys(&text)
	c.writeAdvice(&text)
	c.writeTraps(&text)
	return text.String()
}

func (c *comparison) writeStrategies(w io.Writer) {
	fmt.Fprint(w, "\nThe busiest node's load over its share (1 is even), before > after the change:\n\n")
	rows := []string{"strategy\tby keys\tby traffic\tkeys moved\ttraffic moved\tlookup\tmemory"}
	for _, r := range c.results {
		rows = append(rows, fmt.Sprintf("%s\t%.3f > %.3f\t%.3f > %.3f\t%s\t%s\t%.0f ns\t%s", r.name,
			r.Before.Keys.PeakToMean, r.After.Keys.PeakToMean, r.Before.Traffic.PeakToMean, r.After.Traffic.PeakToMean,
			percent(r.KeysMoved), percent(r.TrafficMoved), r.nanoseconds, size(r.bytes)))
	}
	writeTable(w, "", rows)
}

func (c *comparison) writeShardKeys(w io.Writer) {
	if len(c.shardKeys) == 0 {
		return
	}
	fmt.Fprintf(w, "\nShard keys, by traffic, under %s:\n\n", c.advised.name)
	rows := []string{"shard key\tvalues\thottest value\tbusiest node\tbest possible"}
	for _, k := range append([]shardKeyResult{{"the whole key", c.Report, c.advised.Result}}, c.shardKeys...) {
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s %s\t%.3f\t%.3f", k.name, grouped(float64(k.Keys)),
			percent(k.Hottest[0].Traffic/k.Traffic), brief(k.Hottest[0].Key, 30), k.Before.Traffic.PeakToMean, k.Floor))
	}
	writeTable(w, "", rows)
}

func writeTable(w io.Writer, indent string, rows []string) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, indent+row)
	}
	_ = table.Flush() // w is a Builder, which cannot fail
}

// brief quotes text, and shows if it had to be cut to so many characters.
func brief(text string, length int) string {
	if utf8.RuneCountInString(text) > length {
		return fmt.Sprintf("%.*q...", length-3, text)
	}
	return strconv.Quote(text)
}

func percent(share float64) string {
	if share > 0 && share < 0.01 {
		return fmt.Sprintf("%.2f%%", 100*share)
	}
	return fmt.Sprintf("%.1f%%", 100*share)
}

func size(bytes uint64) string {
	if bytes < 1e6 {
		return fmt.Sprintf("%.0f kB", math.Ceil(float64(bytes)/1e3))
	}
	return fmt.Sprintf("%.1f MB", float64(bytes)/1e6)
}

// grouped writes thousands apart, and a fraction only of a small number.
func grouped(n float64) string {
	if n < 100 {
		return strconv.FormatFloat(n, 'g', 3, 64)
	}
	digits := strconv.FormatFloat(n, 'f', 0, 64)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func counted(n float64, thing string) string {
	if n != 1 {
		thing += "s"
	}
	return grouped(n) + " " + thing
}
