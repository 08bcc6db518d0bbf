package analysis

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sharding/sharding"
)

// A Tag is a hash tag, and at least how many keys it keeps on one node.
type Tag struct {
	Tag  string // without its braces, and cut to 256 bytes
	Keys int
}

func (s *survey) crowdedTags(nodes int) []Tag {
	var tags []Tag
	for tag, keys := range s.tags.All() {
		if keys > 1 && 2*keys*uint64(nodes) > uint64(s.keys) {
			tags = append(tags, Tag{string(tag), int(keys)})
		}
	}
	slices.SortFunc(tags, func(a, b Tag) int { return cmp.Or(cmp.Compare(b.Keys, a.Keys), strings.Compare(a.Tag, b.Tag)) })
	return tags
}

// usesTags asks the layout, so that it works for a caller's own too.
func usesTags(layout sharding.Partitioner) bool {
	varied := false
	for i := range 256 {
		tag := strconv.Itoa(i)
		owner := layout.Locate(tag)
		if layout.Locate(string(rune(i%100))+"{"+tag+"}") != owner {
			return false
		}
		varied = varied || owner != layout.Locate("0")
	}
	return varied
}

// risingForms are how keys that grow with time begin, after any prefix that all share.
var risingForms = []struct {
	name    string
	pattern *regexp.Regexp
}{
	{"dates", regexp.MustCompile(`^(19|20)\d\d[-/.]?(0[1-9]|1[0-2])[-/.]?[0-3]\d(\D|$|[0-2]\d)`)},
	{"version 7 UUIDs", regexp.MustCompile(`^(?i)0[0-9a-f]{7}-[0-9a-f]{4}-7[0-9a-f]{3}-`)},
	{"Unix times or IDs that begin with one", regexp.MustCompile(`^[12]\d{9}(\d{3}){0,3}(\D|$)`)},
	{"ULIDs", regexp.MustCompile(`^(?i)01[0-9a-hjkmnp-tv-z]{24}\b`)},
	{"ObjectIDs", regexp.MustCompile(`^[5-7][0-9a-f]{23}\b`)},
}

const (
	minRisingSample = 20
	// maxRisingPrefix is the most characters of a shared prefix to look behind.
	maxRisingPrefix = 256
)

// rising names the form that nine in ten of the sample have, or returns "".
func rising(sample []string) string {
	if len(sample) < minRisingSample {
		return ""
	}
	first, last := slices.Min(sample), slices.Max(sample)
	shared := 0
	for shared < min(len(first), len(last)) && first[shared] == last[shared] {
		shared++
	}
	// The shared prefix may reach into the form, as it does for dates of one year.
	for start := max(0, shared-maxRisingPrefix); start <= shared; start++ {
		if start > 0 && isDigit(first[start-1]) {
			continue
		}
		for _, form := range risingForms {
			if mostly(sample, func(key string) bool { return form.pattern.MatchString(key[start:]) }) {
				return form.name
			}
		}
	}
	for shared > 0 && isDigit(first[shared-1]) {
		shared--
	}
	if mostly(sample, func(key string) bool { return serialNumber.MatchString(key[shared:]) }) {
		return "serial numbers"
	}
	return ""
}

// serialNumber leaves out the digits with which a hexadecimal key may happen to begin.
var serialNumber = regexp.MustCompile(`^\d+([^0-9A-Za-z]|$)`)

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func mostly(sample []string, matches func(string) bool) bool {
	misses := 0
	for _, key := range sample {
		if !matches(key) {
			if misses++; misses*10 > len(sample) {
				return false
			}
		}
	}
	return true
}
