package main

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

const maxTitles = 10

var (
	// figure matches a number, a date or a time, which seldom names a column.
	figure     = regexp.MustCompile(`^[\s+-]*\d[\d\s.,:/TZ+-]*$`)
	totalLabel = regexp.MustCompile(`(?i)^\s*((grand |sub-?)?totals?|sum)\s*:?\s*$`)
)

// findHeader reads up to the row that names the key column. It passes over the
// rows above that only if none of them could be the header itself.
func (s *source) findHeader(key string) error {
	isKey := func(cell string) bool { return sameName(cell, key) }
	cells, err := s.read()
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s is empty", s.file.Name())
	}
	if err != nil {
		return fmt.Errorf("%w (reading the header with -delimiter %q)", err, s.csv.Comma)
	}
	missing := fmt.Errorf("%s: no column %q in a file that begins %.80q; check -key and -delimiter", s.file.Name(), key, cells)
	for above := [][]string(nil); ; s.titles++ {
		if s.keyColumn = slices.IndexFunc(cells, isKey); s.keyColumn >= 0 {
			if !slices.ContainsFunc(above, func(row []string) bool { return !isTitle(row, cells) }) {
				break
			}
			missing = errors.Join(missing, s.errorf("if this row is the header, remove the rows above it"))
		}
		above = append(above, cells)
		if cells, err = s.read(); errors.Is(err, io.EOF) || s.titles == maxTitles {
			return missing
		}
		if err != nil {
			return errors.Join(missing, err)
		}
	}
	if slices.ContainsFunc(cells[s.keyColumn+1:], isKey) {
		return s.errorf("more than one column is named %q", key)
	}
	for isBlank(cells[len(cells)-1]) { // left by a delimiter at the end of the line
		cells = cells[:len(cells)-1]
	}
	s.header = cells
	return nil
}

// isTitle reports whether a row is narrower than the header below it, or holds
// a figure where that holds none.
func isTitle(row, header []string) bool {
	width := countFilled(row)
	if isBlank(row[0]) && width > 1 {
		width++ // a data frame's header leaves its index column unnamed
	}
	return width < countFilled(header) ||
		slices.ContainsFunc(row, figure.MatchString) && !slices.ContainsFunc(header, figure.MatchString)
}

// repeatsHeader finds the seam of files that were joined, each with its header.
func (s *source) repeatsHeader(cells []string) bool {
	return len(cells) >= len(s.header) && sameName(cells[s.keyColumn], s.header[s.keyColumn]) &&
		slices.EqualFunc(cells[:len(s.header)], s.header, sameName)
}

func sameName(a, b string) bool {
	bare := func(name string) string { return strings.TrimSpace(strings.TrimPrefix(name, byteOrderMark)) }
	return strings.EqualFold(bare(a), bare(b))
}

// isTotals reports whether a row begins as a spreadsheet's totals do.
func isTotals(cells []string) bool {
	label := strings.TrimSpace(cells[slices.IndexFunc(cells, func(cell string) bool { return !isBlank(cell) })])
	// The first letter spares nearly every row the regular expression.
	return strings.ContainsRune("GSTgst", rune(label[0])) && totalLabel.MatchString(label)
}
