package keyfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sharding/sharding/internal/textfile"
)

// headSize is how much of a file decides its form.
const headSize = 256 << 10

// ErrNoKeys means that a file is empty, or has only a header.
var ErrNoKeys = errors.New("it holds no keys")

// A Row is a key, its count, and the cells of [Options.Columns]. Its strings
// are parts of larger ones, so clone those that are kept.
type Row struct {
	Key    string
	Count  float64
	Others []string
}

// A Reader reads the rows of one file.
type Reader struct {
	settings
	records recordReader
	head    *head // nil for the formats that have no cells
	columns columns

	rows   int
	total  float64
	totals string // the label of a row of totals that was left out
}

// NewReader works out the file's form, or says which flag would settle it.
func NewReader(file io.Reader, o Options) (*Reader, error) {
	s, err := o.check()
	if err != nil {
		return nil, err
	}
	text := bufio.NewReaderSize(textfile.UnixLines(textfile.Decode(bufio.NewReaderSize(file, headSize))), headSize)
	peeked, err := text.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	start := string(peeked)
	if end := strings.LastIndexByte(start, '\n'); err == nil && end >= 0 {
		start = start[:end]
	}
	if s.format != linesFormat && strings.Contains(start, "\x00") {
		return nil, errors.New("it is not text, or is UTF-16 with no byte order mark: save it as UTF-8")
	}
	r := &Reader{settings: s, records: recordReader{lineReader: newLineReader(text)}, columns: columns{weight: noColumn}}
	if s.format == anyFormat && s.Key == "" && len(s.Columns) == 0 && looksLikeUniq(start) && !isPaddedTable(start, &s) {
		r.format = uniqFormat
	}
	if r.format == linesFormat || r.format == uniqFormat {
		return r, r.startLines()
	}
	return r, r.startTable(start)
}

// isPaddedTable tells a database shell's right-aligned first column from the counts of uniq -c.
func isPaddedTable(start string, s *settings) bool {
	h := readHead(start, '|', s)
	return h.width > 1 && h.numeric[0]
}

func (r *Reader) startLines() error {
	r.records.literal = r.format == linesFormat
	if r.Key != "" || r.Weight != "" && !r.noWeight() || len(r.Columns) > 0 {
		return fmt.Errorf("a file of -format %s has no columns for -key, -weight or -by", r.format)
	}
	if r.Header {
		return r.skip(1)
	}
	return nil
}

func (r *Reader) startTable(start string) (err error) {
	if r.head, err = findTable(start, &r.settings); err != nil {
		return err
	}
	h := r.head
	if r.records.delimiter = h.delimiter; len(h.rows) == 0 {
		if _, err := r.records.next(); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		return ErrNoKeys
	}
	if r.columns, err = h.chooseColumns(&r.settings); err != nil {
		return err
	}
	if weight := r.columns.weight; weight != noColumn {
		for _, row := range h.rows[h.titles:] {
			if weight < len(row) {
				r.mark.learn(row[weight])
			}
		}
		if r.mark == unknownMark && h.delimiter == ',' {
			r.mark = dot // where the comma is the decimal mark, spreadsheets write semicolons
		}
	}
	return r.skip(h.titles + min(len(h.header), 1))
}

func (r *Reader) skip(rows int) error {
	for range rows {
		if _, err := r.records.next(); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	return nil
}

// Each calls visit for every row, and stops at the first error of either.
func (r *Reader) Each(visit func(Row) error) error {
	var row, held Row // held may be the file's totals, if no row follows it
	holding := false
	for {
		err := r.next(&row)
		switch {
		case errors.Is(err, io.EOF) && r.rows == 0:
			return ErrNoKeys
		case errors.Is(err, io.EOF):
			return nil
		case err == nil && holding:
			holding, r.totals = false, ""
			err = r.emit(held, visit)
		}
		if err != nil {
			return err
		}
		if r.couldBeTotals(row) {
			held, holding = Row{row.Key, row.Count, slices.Clone(row.Others)}, true
			r.totals = fmt.Sprintf("%q", row.Key)
		} else if err := r.emit(row, visit); err != nil {
			return err
		}
	}
}

func (r *Reader) couldBeTotals(row Row) bool {
	return r.columns.weight != noColumn && r.rows > 0 && row.Count >= r.total*(1-1e-9) &&
		(row.Key == "" || totalsLabel.MatchString(row.Key))
}

func (r *Reader) emit(row Row, visit func(Row) error) error {
	if row.Key == "" {
		return fmt.Errorf("near line %d: the key, in %s, is empty", r.records.number, r.head.describe(r.columns.key))
	}
	r.rows++
	r.total += row.Count
	return visit(row)
}

// roundedID matches what a spreadsheet makes of a long number.
var roundedID = regexp.MustCompile(`^\d[.,]\d+E\+\d\d$`)

func (r *Reader) next(row *Row) error {
	for {
		cells, err := r.records.next()
		if err != nil {
			return err
		}
		var found bool
		switch r.format {
		case linesFormat:
			row.Key, row.Count = cells[0], 1
			return nil
		case uniqFormat:
			found, err = r.parseUniq(cells[0], row)
		default:
			if found = !r.repeatsHeader(cells); found {
				err = r.parseCells(cells, row)
			}
		}
		if err == nil && found {
			err = checkKey(row.Key)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", r.records.number, err)
		}
		if found {
			return nil
		}
	}
}

func checkKey(key string) error {
	switch {
	case !utf8.ValidString(key):
		return fmt.Errorf("%.40q is not UTF-8: save the file as UTF-8, or give -format lines to take its bytes as they are", key)
	case len(key) > 4 && key[len(key)-4] == 'E' && roundedID.MatchString(key):
		return fmt.Errorf("a spreadsheet has rounded the key %q: export the column as text", key)
	}
	return nil
}

// parseUniq finds no row in the line that counts the blank ones.
func (r *Reader) parseUniq(line string, row *Row) (found bool, err error) {
	count, key := line, ""
	if end := strings.IndexAny(line, " \t"); end >= 0 {
		count, key = line[:end], trim(line[end:])
	}
	if row.Count, err = r.mark.count(count); err != nil {
		return false, fmt.Errorf("%.80q does not begin with a count, as the lines of uniq -c do: correct it, or check -format", line)
	}
	if row.Key = key; r.noWeight() {
		row.Count = 1
	}
	return key != "", nil
}

// repeatsHeader finds the seam of files that were joined.
func (r *Reader) repeatsHeader(cells []string) bool {
	return len(cells) == len(r.head.header) && slices.EqualFunc(cells, r.head.header, strings.EqualFold)
}

func (r *Reader) parseCells(cells []string, row *Row) (err error) {
	h, c := r.head, &r.columns
	width := max(h.width, len(h.header))
	switch {
	case len(cells) < h.width && (len(cells) == 1 || len(cells) <= c.last()), len(cells) > width && countFilled(cells[width:]) > 0:
		return fmt.Errorf("%.80q has %d cells where other rows have %d: correct it, or give -format lines if each line is a key",
			cells, len(cells), h.width)
	case h.delimiter == 0 && strings.IndexByte(cells[0], '\t') >= 0:
		return fmt.Errorf("%.80q has a tab, as the first lines do not: correct it, or give -format lines", cells[0])
	}
	row.Key, row.Count, row.Others = cells[c.key], 1, row.Others[:0]
	for _, column := range c.others {
		row.Others = append(row.Others, cells[column])
	}
	if c.weight != noColumn {
		row.Count, err = r.mark.count(cells[c.weight])
	}
	return err
}

// Notes says, once the file is read, how it was read and what was left out.
func (r *Reader) Notes() []string {
	notes := []string{r.form()}
	if h := r.head; h != nil {
		for _, title := range h.rows[:h.titles] {
			notes = append(notes, fmt.Sprintf("left out the title %.60q", strings.Trim(strings.Join(title, " "), " ")))
		}
	}
	if r.records.decorated > 0 {
		notes = append(notes, fmt.Sprintf("left out comments and rules: %d", r.records.decorated))
	}
	if r.totals != "" {
		notes = append(notes, "left out the last row, "+r.totals+", which holds totals")
	}
	return notes
}

func (r *Reader) form() string {
	h := r.head
	switch {
	case r.format == uniqFormat:
		return "read as the output of uniq -c"
	case h == nil || h.delimiter == 0 && h.header == nil:
		return "read as a key on each line"
	case h.delimiter == 0:
		return fmt.Sprintf("read as a key on each line, under the header %.40q (-format lines keeps that too)", h.header[0])
	}
	counts := "each row counts once"
	if r.columns.weight != noColumn {
		counts = "counts in " + h.describe(r.columns.weight)
	}
	form := fmt.Sprintf("read as a table: keys in %s, and %s", h.describe(r.columns.key), counts)
	if h.header == nil && r.format == anyFormat {
		form += " (-format lines takes whole lines)"
	}
	return form
}
