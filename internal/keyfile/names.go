package keyfile

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	keyWords   = strings.Fields("key keys id ids uuid name tenant user customer account email url path")
	countWords = strings.Fields("count counts cnt num requests reqs hits weight freq frequency traffic " +
		"ops calls queries accesses views qps rps load")
	// These may name counts, or money.
	amountWords = strings.Fields("rate total sum")

	word = regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]+`)
	// label matches what could name a column, and not a key such as "user:id" or "id7".
	label        = regexp.MustCompile(`^\pL[\pL_ ]*(\(.*\)|/ ?\pL+)?$`)
	columnName   = regexp.MustCompile(`^[\pL?][^\d]*\d{0,2}$`)
	missingValue = regexp.MustCompile(`(?i)^(nan|n/?a|null|none|inf)$`)
	totalsLabel  = regexp.MustCompile(`(?i)^((grand )?totals?|sum)\s*:?$`)
)

func wordsOf(name string) []string {
	words := word.FindAllString(name, -1)
	for i := range words {
		words[i] = strings.ToLower(words[i])
	}
	return words
}

func namesKeys(name string) bool {
	words := wordsOf(name)
	return label.MatchString(name) && len(words) > 0 && slices.Contains(keyWords, words[len(words)-1])
}

func hasWord(name string, words []string) bool {
	return !namesKeys(name) && slices.ContainsFunc(wordsOf(name), func(w string) bool { return slices.Contains(words, w) })
}

func namesCounts(name string) bool { return strings.EqualFold(name, "n") || hasWord(name, countWords) }

func mayNameCounts(name string) bool { return namesCounts(name) || hasWord(name, amountWords) }

// isKnownName reports whether a cell names a column that is common, or that a flag asks for.
func (s *settings) isKnownName(cell string) bool {
	asked := func(name string) bool {
		_, err := strconv.Atoi(name)
		return err != nil && name != "" && strings.EqualFold(trim(name), cell)
	}
	return namesKeys(cell) || label.MatchString(cell) && mayNameCounts(cell) ||
		asked(s.Key) || !s.noWeight() && asked(s.Weight) || slices.ContainsFunc(s.Columns, asked)
}
