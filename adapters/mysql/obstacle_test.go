package mysql_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sharding/sharding/adapters/mysql"
)

func TestCheckNamesWhatWasChangedBehindItsBack(t *testing.T) {
	onBoth(t, func(h host) {
		ddl, tables := notes+`; CREATE TABLE settings (id int PRIMARY KEY); CREATE TABLE users (org bigint PRIMARY KEY, email varchar(40) UNIQUE)`,
			[]mysql.Table{notesByOrg, {Name: "settings", Kind: mysql.Global}, {Name: "users", Key: "org", Unique: []string{"email"}}}
		changes := map[string]string{
			`CREATE TRIGGER peek BEFORE UPDATE ON notes FOR EACH ROW SET NEW.body = (SELECT max(id) FROM settings)`: "which is global",
			`CREATE PROCEDURE sign_up() BEGIN INSERT INTO users VALUES (1, 'a'); COMMIT; END`:                       "before it has been claimed",
			`CREATE PROCEDURE hinted() SELECT * FROM notes FORCE INDEX (PRIMARY)`:                                   "with an index hint",
			`CREATE EVENT sweep ON SCHEDULE EVERY 1 DAY DISABLE DO DELETE FROM notes`:                               "may write outside a guarded call",
			`DROP TABLE gone`: "`gone` no longer exists",
			`ALTER TABLE renamed RENAME COLUMN org TO tenant`: "no longer has its key column",
			`ALTER TABLE retyped MODIFY org double NOT NULL`:  "key `org` of `retyped`",
			`ALTER TABLE settings ENGINE = MyISAM`:            "MyISAM",
		}
		for _, table := range byOrg("gone", "renamed", "retyped") {
			ddl, tables = ddl+`; CREATE TABLE `+table.Name+` (org bigint PRIMARY KEY)`, append(tables, table)
		}
		if h.mariaDB() {
			ddl += `; CREATE SEQUENCE numbers`
			changes[`ALTER TABLE users ADD SYSTEM VERSIONING`] = "system-versioned"
			changes[`DO nextval(numbers)`] = "the same values from sequence `numbers`"
		}
		c := h.cluster(ddl, tables...)
		for change := range changes {
			c.a.exec(change)
		}
		problems := details(must(c.mover.Check(h.Context(), c.plan("b"))))
		for change, want := range changes {
			assert.Contains(h, problems, want, change)
		}
	})
}
