package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/sharding/sharding/internal/textfile"
)

const (
	// maxRowBytes keeps a quote that is never closed from pulling the rest of
	// the file into memory.
	maxRowBytes   = 1 << 20
	readAhead     = 4096 // the buffer of a csv.Reader
	byteOrderMark = "\uFEFF"
)

// A row is one update of a key.
type row struct {
	number int64 // among the file's data rows, from 1
	key    string
	cells  []string
}

// A source reads rows from a CSV file as people and spreadsheets save it.
type source struct {
	file   *os.File
	size   int64
	budget io.LimitedReader // renewed for each row
	csv    *csv.Reader

	keepTotals bool
	header     []string
	keyColumn  int
	titles     int // rows above the header
	repeats    int // of the header, further down
	rows       int64
}

func openSource(path, key string, delimiter rune) (*source, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	s := &source{file: file, size: info.Size(), budget: io.LimitedReader{R: textfile.UnixLines(textfile.Decode(file))}}
	s.csv = csv.NewReader(&s.budget)
	s.csv.Comma = delimiter
	s.csv.FieldsPerRecord = -1
	s.csv.TrimLeadingSpace = delimiter != '\t' && delimiter != ' ' // it would swallow empty cells
	if err := s.findHeader(strings.TrimSpace(key)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return s, nil
}

// next returns the next row, or io.EOF.
func (s *source) next() (row, error) {
	cells, err := s.read()
	for ; err == nil && s.repeatsHeader(cells); cells, err = s.read() {
		s.repeats++
	}
	if err != nil {
		return row{}, err
	}
	if !s.keepTotals && isTotals(cells) {
		return row{}, s.errorf("%.80q looks like a row of totals; remove it, or give -keep-totals if it is data", cells)
	}
	width := len(s.header)
	if len(cells) < width || countFilled(cells[width:]) > 0 {
		return row{}, s.errorf("the header names %d columns, but this row has %d cells: %.80q", width, len(cells), cells)
	}
	key := strings.TrimSpace(cells[s.keyColumn])
	if key == "" {
		return row{}, s.errorf("the key column %q is empty", s.header[s.keyColumn])
	}
	s.rows++
	return row{number: s.rows, key: key, cells: cells[:width]}, nil
}

// read returns the next record that is not blank.
func (s *source) read() ([]string, error) {
	for {
		s.budget.N = maxRowBytes + readAhead
		cells, err := s.csv.Read()
		switch {
		case s.budget.N == 0:
			return nil, fmt.Errorf("%s: a row after data row %d is longer than %d bytes; is a quote left open?",
				s.file.Name(), s.rows, maxRowBytes)
		case errors.Is(err, csv.ErrBareQuote) || errors.Is(err, csv.ErrQuote):
			return nil, fmt.Errorf("%s: %w; is -delimiter %q right?", s.file.Name(), err, s.csv.Comma)
		case err != nil:
			return nil, fmt.Errorf("%s: %w", s.file.Name(), err)
		}
		for _, cell := range cells {
			if !utf8.ValidString(cell) {
				return nil, s.errorf("%.40q is not UTF-8; save the file in that encoding", cell)
			}
		}
		if countFilled(cells) > 0 {
			return cells, nil
		}
	}
}

// fraction says roughly how much of the file has been read.
func (s *source) fraction() float64 {
	offset, err := s.file.Seek(0, io.SeekCurrent)
	if err != nil || s.size == 0 { // a pipe
		return 0
	}
	return float64(offset) / float64(s.size)
}

// errorf reports a fault in the record last read.
func (s *source) errorf(format string, args ...any) error {
	line, _ := s.csv.FieldPos(0)
	return fmt.Errorf("%s: line %d: %s", s.file.Name(), line, fmt.Sprintf(format, args...))
}

func isBlank(cell string) bool { return strings.TrimSpace(cell) == "" }

func countFilled(cells []string) (n int) {
	for _, cell := range cells {
		if !isBlank(cell) {
			n++
		}
	}
	return n
}
