package keyfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"
)

// maxRecord keeps a quote that is never closed from pulling the rest of a file into memory.
const maxRecord = 1 << 20

// lineReader yields lines as parts of larger strings, which spares an allocation for each.
type lineReader struct {
	chunks *bufio.Scanner
	chunk  string
	number int // of the line last read
}

func newLineReader(r io.Reader) *lineReader {
	chunks := bufio.NewScanner(r)
	chunks.Buffer(make([]byte, 64<<10), maxRecord)
	chunks.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		end := len(data)
		if !atEOF {
			end = bytes.LastIndexByte(data, '\n') + 1
		}
		if end == 0 {
			return 0, nil, nil
		}
		return end, data[:end], nil
	})
	return &lineReader{chunks: chunks}
}

func (r *lineReader) next() (line string, err error) {
	if r.chunk == "" {
		if !r.chunks.Scan() {
			switch err := r.chunks.Err(); {
			case errors.Is(err, bufio.ErrTooLong):
				return "", fmt.Errorf("line %d is longer than %d bytes", r.number+1, maxRecord)
			case err != nil:
				return "", err
			}
			return "", io.EOF
		}
		r.chunk = r.chunks.Text()
	}
	r.number++
	line, r.chunk, _ = strings.Cut(r.chunk, "\n")
	return line, nil
}

// trim also drops the byte order marks that joined files leave, and the end mark of DOS.
func trim(text string) string {
	if n := len(text); n > 0 && text[0]-'!' <= '~'-'!' && text[n-1]-'!' <= '~'-'!' {
		return text
	}
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\x1a' })
}

// decoration matches comments, code fences, and the rules and row counts of a database's shell.
var decoration = regexp.MustCompile(`^(#\s.*|[-+|= \t]*---[-+|= \t]*|\(\d+ rows?\)|\x60{3}\w*)$`)

// A recordReader cuts lines into trimmed cells, and passes over those that hold nothing.
//
// It is not encoding/csv, since keys often hold quotes and JSON that no program
// has quoted: that would refuse them, or with LazyQuotes run lines together.
type recordReader struct {
	*lineReader
	delimiter byte // 0 if a line is one cell; a space stands for any run of them
	literal   bool // a line is one cell, even if it is quoted or looks like a comment
	cells     []string
	decorated int // lines passed over
}

// next returns cells that are valid until it is called again.
func (r *recordReader) next() ([]string, error) {
	for {
		line, err := r.lineReader.next()
		if err != nil {
			return nil, err
		}
		bare := trim(line)
		switch {
		case bare == "":
			continue
		case r.literal:
			return append(r.cells[:0], bare), nil
		case strings.IndexByte("#-+|=(`", bare[0]) >= 0 && decoration.MatchString(bare):
			r.decorated++
			continue
		case r.delimiter == ' ':
			line = bare
		}
		if err := r.split(line); err != nil {
			return nil, err
		}
		if countFilled(r.cells) > 0 {
			return r.cells, nil
		}
	}
}

func (r *recordReader) split(rest string) error {
	r.cells = r.cells[:0]
	for more := true; more; {
		cell, after, found := r.cut(rest)
		if cell = trim(cell); strings.HasPrefix(cell, `"`) {
			var err error
			if cell, after, found, err = r.cutQuoted(rest); err != nil {
				return err
			}
		}
		r.cells, rest, more = append(r.cells, cell), after, found
	}
	return nil
}

// cut ends a cell at the first delimiter that is not between braces.
func (r *recordReader) cut(text string) (cell, after string, found bool) {
	end := strings.IndexByte(text, r.delimiter)
	if r.delimiter == 0 || end < 0 {
		return text, "", false
	}
	if r.delimiter != '\t' && strings.IndexByte(text[:end], '{') >= 0 {
		if end = r.endOutsideBraces(text, end); end == len(text) {
			return text, "", false
		}
	}
	if after = text[end+1:]; r.delimiter == ' ' {
		after = strings.TrimLeft(after, " ")
	}
	return text[:end], after, true
}

// endOutsideBraces returns first if a brace is never closed.
func (r *recordReader) endOutsideBraces(text string, first int) int {
	depth := 0
	for i := range len(text) {
		switch c := text[i]; {
		case c == '{':
			depth++
		case c == '}' && depth > 0:
			depth--
		case c == r.delimiter && depth == 0:
			return i
		}
	}
	if depth > 0 {
		return first
	}
	return len(text)
}

// cutQuoted reads a cell that begins with a quote. If more follows the closing
// quote, the quotes are a part of the cell. Only a table's cell may span lines.
func (r *recordReader) cutQuoted(text string) (cell, after string, found bool, err error) {
	var spanned strings.Builder
	opened := r.number
	for rest := text[strings.IndexByte(text, '"')+1:]; ; {
		end := closingQuote(rest)
		if end >= 0 {
			if gap, after, found := r.cut(rest[end+1:]); trim(gap) == "" {
				if cell = rest[:end]; spanned.Len() > 0 {
					cell = spanned.String() + cell
				}
				return trim(strings.ReplaceAll(cell, `""`, `"`)), after, found, nil
			}
		}
		if r.number == opened && (end >= 0 || r.delimiter == 0) {
			cell, after, found = r.cut(text)
			return trim(cell), after, found, nil
		}
		spanned.WriteString(rest + "\n")
		if rest, err = r.lineReader.next(); err != nil && !errors.Is(err, io.EOF) {
			return "", "", false, err
		}
		if err != nil || end >= 0 || spanned.Len() > maxRecord {
			return "", "", false, fmt.Errorf("line %d: a quote is left open; if each line is a key, give -format lines", opened)
		}
	}
}

// closingQuote returns the index of the first quote that is not doubled, or -1.
func closingQuote(text string) int {
	for i := 0; i < len(text); i++ {
		if text[i] == '"' {
			if i++; i == len(text) || text[i] != '"' {
				return i - 1
			}
		}
	}
	return -1
}

func countFilled(cells []string) (n int) {
	for _, cell := range cells {
		if cell != "" {
			n++
		}
	}
	return n
}
