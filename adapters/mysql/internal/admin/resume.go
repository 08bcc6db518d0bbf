package admin

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
)

// The rest of a script may depend on what its first statements left in their session, which has gone when it is resumed.

// setStatement is MariaDB's way to run another statement, and leaves the session as it was.
var setStatement = regexp.MustCompile(`^(?i)SET\s+STATEMENT\b`)

// resume gives a new session the settings and the variables of the one that ran the script so far.
func (m *migration) resume(c *mydb.Session, found *catalog.Catalog, r record) error {
	if !r.resumption.Valid || r.progress >= len(m.statements) {
		return nil
	}
	for _, statement := range m.statements[:r.progress] {
		if strings.EqualFold(sqltext.Summarize(statement).Word, "SET") && !setStatement.MatchString(statement) {
			if err := c.Exec(found.Localize(statement)); err != nil {
				return err
			}
		}
	}
	return c.Exec(r.resumption.String)
}

// savedVariables returns an expression for a statement that gives LAST_INSERT_ID() and a script's variables their present
// values. Computing them again could give others. A number differs from text in that its digits have another hex().
func savedVariables(script string) string {
	return "concat('SET last_insert_id = ', last_insert_id()" + mydb.JoinEach(sqltext.Variables(script), "", func(name string) string {
		return fmt.Sprintf(`, %[2]s, CASE WHEN %[1]s IS NULL THEN _binary 'NULL' WHEN hex(%[1]s) <> hex(concat(%[1]s)) THEN CAST(%[1]s AS BINARY)
			ELSE CAST(concat('_', charset(%[1]s), ' X', quote(hex(%[1]s)), ' COLLATE ', quote(collation(%[1]s))) AS BINARY) END`, name, mydb.HexLiteral(", "+name+" = "))
	}) + ")"
}
