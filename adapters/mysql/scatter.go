package mysql

import "github.com/sharding/sharding/adapters/mysql/internal/mydb"

// SlotsIn returns a condition that keeps a query to the slots of a scatter:
// "sharding_slot IN (1,2,5)", or the like. alias names the table, and may be empty.
func SlotsIn(alias string, slots []int) string {
	column := mydb.SlotColumn
	if alias != "" {
		column = mydb.Quote(alias) + "." + column
	}
	return mydb.Among(column, slots)
}
