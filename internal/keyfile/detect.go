package keyfile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	maxHeadRows = 500
	maxTitles   = 10
)

// A head is the first rows of a file, as one delimiter would cut them.
type head struct {
	delimiter byte
	rows      [][]string
	width     int    // the commonest number of cells
	filled    []bool // by column
	numeric   []bool // by column
	titles    int    // rows above the header, or above the data if there is none
	header    []string
}

func readHead(text string, delimiter byte, s *settings) *head {
	h := &head{delimiter: delimiter}
	records := recordReader{lineReader: newLineReader(strings.NewReader(text)), delimiter: delimiter}
	for len(h.rows) < maxHeadRows {
		cells, err := records.next()
		if err != nil { // a fault is met again when the file is read
			break
		}
		h.rows = append(h.rows, slices.Clone(cells))
	}
	if len(h.rows) > 0 {
		h.measure()
		h.findHeader(s)
	}
	return h
}

// body returns rows that are past any titles and header.
func (h *head) body() [][]string { return h.rows[min(len(h.rows)/2, maxTitles+1):] }

func (h *head) measure() {
	widths := map[int]int{}
	for _, row := range h.body() {
		if widths[len(row)]++; widths[len(row)] > widths[h.width] || widths[len(row)] == widths[h.width] && len(row) > h.width {
			h.width = len(row)
		}
	}
	h.filled, h.numeric = make([]bool, h.width), make([]bool, h.width)
	for column := range h.width {
		filled, numbers := 0, 0
		for _, row := range h.body() {
			if column < len(row) && row[column] != "" {
				if filled++; isNumber(row[column]) {
					numbers++
				}
			}
		}
		h.filled[column], h.numeric[column] = filled > 0, numbers > 0 && 2*numbers >= filled
	}
}

func (h *head) findHeader(s *settings) {
	if s.Header {
		h.header = h.rows[0]
		return
	}
	for i, row := range h.rows[:min(len(h.rows), maxTitles+1)] {
		// A list such as "left_key", "right_key" has no header.
		alike := i+1 < len(h.rows) && h.isKnownHeader(h.rows[i+1], s) && !h.isTitle(h.rows[i+1])
		if h.isKnownHeader(row, s) && !h.isTitle(row) && (!alike || slices.Equal(row, h.rows[i+1])) {
			h.titles, h.header = i, row
			return
		}
		if h.isData(row) {
			h.settleAbove(i)
			return
		}
	}
}

// settleAbove explains the rows above the first of data, none of which is a
// known header. If it cannot they stay data, so that a bad count is reported.
func (h *head) settleAbove(first int) {
	isProse := func(row []string) bool {
		return h.isTitle(row) && (strings.Contains(row[0], " ") || strings.HasPrefix(row[0], "sep="))
	}
	switch {
	case first == 0 || h.width == 1: // with no header below it, a line may as well be a key
	case h.labelsNumbers(h.rows[first-1]):
		h.titles, h.header = first-1, h.rows[first-1]
	case !slices.ContainsFunc(h.rows[:first], func(row []string) bool { return !isProse(row) }):
		h.titles = first
	}
}

func (h *head) labelsNumbers(row []string) bool {
	return !h.isTitle(row) && !slices.ContainsFunc(row, isNumber) && slices.ContainsFunc(columnsWhere(h.numeric), func(column int) bool {
		return column < len(row) && columnName.MatchString(row[column]) && !missingValue.MatchString(row[column])
	})
}

func (h *head) isKnownHeader(row []string, s *settings) bool {
	return !slices.ContainsFunc(row, isNumber) && slices.ContainsFunc(row, s.isKnownName)
}

// isTitle reports whether a row is too short to be a table's header or its data.
func (h *head) isTitle(row []string) bool {
	if h.width == 1 {
		return strings.Count(row[0], " ") > 1 || strings.Contains(row[0], " ") && !namesKeys(row[0])
	}
	return countFilled(row) < min(2, len(columnsWhere(h.filled)))
}

func (h *head) isData(row []string) bool {
	for _, column := range columnsWhere(h.numeric) {
		if column >= len(row) || row[column] != "" && !isNumber(row[column]) {
			return false
		}
	}
	return !h.isTitle(row)
}

func columnsWhere(is []bool) (columns []int) {
	for column := range is {
		if is[column] {
			columns = append(columns, column)
		}
	}
	return columns
}

// evidence is how much the head looks like a table; 0 if it does not.
func (h *head) evidence() int {
	if h.width < 2 {
		return 0
	}
	numbers := slices.Contains(h.numeric, true)
	switch h.delimiter {
	case '\t': // unless tabs only indent
		if slices.ContainsFunc(h.rows, func(row []string) bool { return countFilled(row) > 1 }) {
			return 5
		}
		return 0
	case ' ': // keys may have spaces, and numbers too
		if h.numeric[0] || h.endsInNumbers() {
			return 1
		}
		return 0
	}
	switch {
	case h.header != nil:
		return 4
	case numbers:
		return 3
	case h.delimiter != '|':
		return 2
	}
	return 0
}

func (h *head) endsInNumbers() bool {
	numbers := 0
	for _, row := range h.body() {
		if len(row) > 1 && isNumber(row[len(row)-1]) {
			numbers++
		}
	}
	return 2*numbers > len(h.body())
}

// findTable returns the head as the likeliest delimiter cuts it, or as single cells.
func findTable(text string, s *settings) (*head, error) {
	var best *head
	for _, delimiter := range []byte(s.delimiters) {
		if h := readHead(text, delimiter, s); best == nil || h.evidence() > best.evidence() {
			best = h
		}
	}
	switch {
	case s.Delimiter != "":
	case best.evidence() == 0:
		return readHead(text, 0, s), nil
	case s.Key != "" || s.Weight != "" || s.Header:
	case best.delimiter == ' ' && (best.header == nil || !best.isKnownHeader(best.header, s)):
		cure := "-delimiter space"
		if best.numeric[0] {
			cure = "-format uniq"
		}
		return nil, best.ambiguous(cure)
	case best.delimiter == '|' && best.header == nil:
		return nil, best.ambiguous("-delimiter '|'")
	}
	return best, nil
}

func (h *head) ambiguous(cure string) error {
	return fmt.Errorf("a line such as %.80q could be a key, or a key and its count: give -format lines, or %s",
		strings.Join(h.body()[0], string(h.delimiter)), cure)
}

var uniqLine = regexp.MustCompile(`(?m)^( *)(\d+) +[^\s,;]`)

// looksLikeUniq reports whether most lines begin with a number that is aligned on the right, as uniq -c pads it.
func looksLikeUniq(text string) bool {
	matches, width := uniqLine.FindAllStringSubmatch(text, -1), 0
	for _, m := range matches {
		if m[1] != "" {
			if width != 0 && width != len(m[1]+m[2]) {
				return false
			}
			width = len(m[1] + m[2])
		}
	}
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
	lines = slices.DeleteFunc(lines, func(line string) bool { return trim(line) == "" })
	return width >= 4 && 2*len(matches) > len(lines)
}
