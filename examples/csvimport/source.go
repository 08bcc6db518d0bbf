package main

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// maxRowBytes keeps a quote that is never closed from pulling the rest of
	// the file into memory.
	maxRowBytes   = 1 << 20
	readAhead     = 4096 // the buffer of a csv.Reader
	maxTitles     = 10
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

	header    []string
	keyColumn int
	titles    int // rows above the header
	rows      int64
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
	text := bufio.NewReader(file)
	if start, _ := text.Peek(len(byteOrderMark)); string(start) == byteOrderMark {
		_, _ = text.Discard(len(start)) // cannot fail after Peek
	}
	s := &source{file: file, size: info.Size(), budget: io.LimitedReader{R: &newlineReader{r: text}}}
	s.csv = csv.NewReader(&s.budget)
	s.csv.Comma = delimiter
	s.csv.FieldsPerRecord = -1
	s.csv.TrimLeadingSpace = delimiter != '\t' && delimiter != ' ' // it would swallow empty cells
	if err := s.findHeader(strings.TrimSpace(key)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return s, nil
}

// findHeader reads up to the row that names the key column. It passes over
// titles, which it knows by their having fewer cells filled than that row.
func (s *source) findHeader(key string) error {
	isKey := func(cell string) bool { return strings.EqualFold(strings.TrimSpace(cell), key) }
	cells, err := s.read()
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s is empty", s.file.Name())
	}
	if err != nil {
		return fmt.Errorf("%w (reading the header with -delimiter %q)", err, s.csv.Comma)
	}
	missing := fmt.Errorf("%s: no column %q in a file that begins %.80q; check -key and -delimiter", s.file.Name(), key, cells)
	for widest := 0; ; s.titles++ {
		s.keyColumn = slices.IndexFunc(cells, isKey)
		if s.keyColumn >= 0 && countFilled(cells) > widest {
			break
		}
		widest = max(widest, countFilled(cells))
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

// next returns the next row, or io.EOF.
func (s *source) next() (row, error) {
	cells, err := s.read()
	if err != nil {
		return row{}, err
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
	if s.size == 0 { // a pipe
		return 0
	}
	return float64(s.csv.InputOffset()) / float64(s.size)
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

// A newlineReader turns CRLF and CR into LF. encoding/csv would take a file
// with CR line ends, as some spreadsheets save it, for a single row.
type newlineReader struct {
	r       io.Reader
	afterCR bool
}

func (r *newlineReader) Read(p []byte) (int, error) {
	n, err := r.r.Read(p)
	out := p[:0]
	for _, c := range p[:n] {
		if c == '\r' {
			out = append(out, '\n')
		} else if c != '\n' || !r.afterCR {
			out = append(out, c)
		}
		r.afterCR = c == '\r'
	}
	return len(out), err
}
