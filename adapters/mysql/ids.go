package mysql

import (
	"slices"
)

// An idSeries is the values that AUTO_INCREMENT gives out in a database's guarded calls.
type idSeries struct{ step, offset int }

func (c *session) idSeries() (series idSeries, err error) {
	err = c.scan(`SELECT coalesce(id_step, @@auto_increment_increment), coalesce(id_offset, @@auto_increment_offset) FROM sharding_store`,
		&series.step, &series.offset)
	return series, err
}

// generatedID returns the AUTO_INCREMENT column, if two nodes must not fill it alike.
func (t *table) generatedID() *column {
	return first(t.columns, func(c *column) bool {
		return c.autoIncrement && slices.ContainsFunc(t.sharedIndexes(), func(i *index) bool { return slices.Contains(i.columns, c.name) })
	})
}
