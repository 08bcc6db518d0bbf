package keyfile

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const maxCount = 1e30

// A decimalMark is what a file's counts have before a fraction. The other mark groups digits.
type decimalMark byte

const (
	unknownMark decimalMark = 0
	dot         decimalMark = '.'
	comma       decimalMark = ','
)

func numberPattern(mark, other string) *regexp.Regexp {
	group := `[` + other + ` _'’\x{a0}\x{202f}\x{2009}]`
	return regexp.MustCompile(`^[+-]?(\d*|[1-9]\d{0,2}(` + group + `\d{2,3})*` + group + `\d{3})([` + mark + `]\d*)?([eE][+-]?\d+)?$`)
}

var numberPatterns = map[decimalMark]*regexp.Regexp{dot: numberPattern(".", ","), comma: numberPattern(",", ".")}

func (m decimalMark) parse(text string) (n float64, ok bool) {
	var plain string
	switch {
	// Nearly every count is digits and one mark, and needs no regular expression.
	case strings.TrimLeft(strings.Replace(text, string(m), "", 1), "0123456789") == "":
		plain = strings.Replace(text, ",", ".", 1)
	case numberPatterns[m].MatchString(text):
		plain = m.ungrouped(text)
	default:
		return 0, false
	}
	n, err := strconv.ParseFloat(plain, 64)
	return n, err == nil
}

func (m decimalMark) ungrouped(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == rune(m):
			return '.'
		case strings.ContainsRune("0123456789eE+-", r):
			return r
		}
		return -1
	}, text)
}

func isNumber(text string) bool {
	_, withDot := dot.parse(text)
	_, withComma := comma.parse(text)
	return withDot || withComma
}

// learn settles the mark if text can be read with only one.
func (m *decimalMark) learn(text string) {
	if *m != unknownMark {
		return
	}
	_, withDot := dot.parse(text)
	if _, withComma := comma.parse(text); withDot && !withComma {
		*m = dot
	} else if withComma && !withDot {
		*m = comma
	}
}

// count reads a key's count.
func (m *decimalMark) count(text string) (float64, error) {
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return float64(n), nil
	}
	m.learn(text)
	n, ok := cmp.Or(*m, comma).parse(text)
	if *m == unknownMark {
		if other, _ := dot.parse(text); other != n {
			return 0, fmt.Errorf("the count %q could be %v or %v: give -decimal dot or -decimal comma", text, other, n)
		}
	}
	switch {
	case !ok && isNumber(text):
		return 0, fmt.Errorf("the count %.40q does not have %q for its decimal mark: check -decimal", text, string(*m))
	case !ok || n < 0 || n > maxCount:
		return 0, fmt.Errorf("the count %.40q is not a number from 0 to %g: correct it, or check -weight", text, maxCount)
	}
	return n, nil
}
