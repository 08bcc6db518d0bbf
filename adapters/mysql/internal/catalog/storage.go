package catalog

import (
	"fmt"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/migrate"
)

// Storage returns InnoDB's numbers for each table and its partitions. They change
// with TRUNCATE and with a partition's exchange or loss, none of which fires a trigger.
func Storage(c *mydb.Session) (map[string][]uint64, error) {
	// MySQL's INNODB_TABLES would open every table of the server.
	query := `SELECT substring(NAME, char_length(database()) + 2), SPACE FROM information_schema.INNODB_TABLESPACES_BRIEF
		WHERE NAME >= concat(database(), '/') AND NAME < concat(database(), '0') ORDER BY NAME`
	if c.MariaDB {
		query = `SELECT ` + FromFilename("substring_index(substring_index(NAME, '/', -1), '#', 1)") + `, TABLE_ID
			FROM information_schema.INNODB_SYS_TABLES WHERE ` + InThisDatabase("NAME") + ` ORDER BY NAME`
	}
	numbers := map[string][]uint64{}
	var name string
	var number uint64
	err := c.Each(query, []any{&name, &number}, func() {
		whole, _, _ := strings.Cut(name, "#p#")
		numbers[whole] = append(numbers[whole], number)
	})
	return numbers, err
}

// MariaDB's InnoDB names a table "database/table", each as the name of a file.

// FromFilename returns an expression that decodes one part of such a name.
func FromFilename(text string) string {
	return "convert(convert(CAST(" + text + " AS BINARY) USING filename) USING utf8mb4)"
}

// InThisDatabase returns the condition that such a name is of the session's database.
func InThisDatabase(name string) string {
	return "CAST(substring_index(" + name + ", '/', 1) AS BINARY) = CAST(convert(database() USING filename) AS BINARY)"
}

// Untraceable is the problem of a table for which [Storage] has no number.
func Untraceable(t *Table) migrate.Problem {
	return Unmovable(fmt.Sprintf("this user sees no tablespace of %s's own, so a TRUNCATE during a move would go unnoticed", t),
		"grant it PROCESS, and give the table a tablespace of its own", fmt.Sprintf("ALTER TABLE %s TABLESPACE = innodb_file_per_table;", t))
}
