package keyfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const noColumn = -1

// columns says where in a row each thing is.
type columns struct {
	key, weight int
	others      []int
}

func (c *columns) last() int { return slices.Max(append([]int{c.key, c.weight}, c.others...)) }

// chooseColumns takes those that the flags name, and others only if there is one way to.
func (h *head) chooseColumns(s *settings) (c columns, err error) {
	for _, name := range s.Columns {
		column, err := h.find("-by", name)
		if err != nil {
			return c, err
		}
		c.others = append(c.others, column)
	}
	c.key, c.weight = noColumn, noColumn
	if s.Key != "" {
		if c.key, err = h.find("-key", s.Key); err != nil {
			return c, err
		}
	}
	switch {
	case s.noWeight():
	case s.Weight != "":
		c.weight, err = h.find("-weight", s.Weight)
	case h.width > 1:
		c.weight, err = h.guessWeight(c)
	}
	if err == nil && c.key == noColumn {
		c.key, err = h.guessKey(c)
	}
	if err == nil && c.key == c.weight {
		err = fmt.Errorf("-key and -weight are both %s", h.describe(c.key))
	}
	return c, err
}

func (h *head) find(flag, name string) (int, error) {
	named := h.where(func(column int) bool { return strings.EqualFold(h.name(column), trim(name)) })
	number, err := strconv.Atoi(name)
	switch {
	case len(named) == 1:
		return named[0], nil
	case len(named) > 1:
		return 0, fmt.Errorf("%s: more than one column is named %q; give its number", flag, name)
	case err == nil && number >= 1 && number <= h.width:
		return number - 1, nil
	}
	return 0, fmt.Errorf("%s: no column %q in a file that begins %.80q", flag, name, h.rows[h.titles])
}

func (h *head) guessWeight(c columns) (int, error) {
	free := func(column int) bool { return column != c.key && !slices.Contains(c.others, column) }
	numeric := h.where(func(column int) bool { return free(column) && h.numeric[column] && !namesKeys(h.name(column)) })
	named := h.where(func(column int) bool { return free(column) && mayNameCounts(h.name(column)) })
	if len(named) > 1 {
		named = slices.DeleteFunc(named, func(column int) bool { return !h.numeric[column] })
	}
	all := h.where(func(int) bool { return true })
	switch {
	case len(named) == 1 && (h.numeric[named[0]] && namesCounts(h.name(named[0])) || len(all) == 2):
		return named[0], nil
	case len(numeric) == 0 || len(all) == 1:
		return noColumn, nil
	case h.header == nil && len(numeric) == 1 && len(all) == 2:
		return numeric[0], nil
	}
	return 0, fmt.Errorf("in a row such as %.80q, %s could hold counts: give -weight COLUMN or -weight none%s",
		h.body()[0], h.describe(numeric...), h.wholeLines())
}

func (h *head) guessKey(c columns) (int, error) {
	free := h.where(func(column int) bool { return column != c.weight })
	for _, is := range []func(column int) bool{
		func(int) bool { return true },
		func(column int) bool { return slices.Contains(wordsOf(h.name(column)), "key") },
		func(column int) bool {
			return !slices.Contains(c.others, column) && (!h.numeric[column] || namesKeys(h.name(column)))
		},
	} {
		if likely := slices.DeleteFunc(slices.Clone(free), func(column int) bool { return !is(column) }); len(likely) == 1 {
			return likely[0], nil
		}
	}
	if len(free) == 0 {
		return 0, ErrNoKeys
	}
	return 0, fmt.Errorf("in a row such as %.80q, the key could be %s: give -key COLUMN%s", h.body()[0], h.describe(free...), h.wholeLines())
}

func (h *head) wholeLines() string {
	if h.header != nil {
		return ""
	}
	return ", or -format lines if each line is a key"
}

// where leaves out columns that are empty, and the unnamed index of a data frame.
func (h *head) where(is func(column int) bool) []int {
	var found []int
	for column := range h.width {
		if used := h.name(column) != "" || h.filled[column] && (h.header == nil || !h.numeric[column]); used && is(column) {
			found = append(found, column)
		}
	}
	return found
}

func (h *head) name(column int) string {
	if column >= len(h.header) {
		return ""
	}
	return h.header[column]
}

func (h *head) describe(columns ...int) string {
	var names []string
	for _, column := range columns {
		if h.name(column) != "" {
			names = append(names, fmt.Sprintf("%.40q", h.name(column)))
		} else {
			names = append(names, strconv.Itoa(column+1))
		}
	}
	return "column " + strings.Join(names, " or ")
}
