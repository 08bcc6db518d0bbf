package mysql_test

import (
	"database/sql"
	"fmt"
	"strconv"
	"testing"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/ownership"
	"github.com/sharding/sharding/shardsql"
)

// spread returns an adopted cluster of two nodes, and a key of each.
func (h host) spread(ddl string, tables ...mysql.Table) (c *cluster, onA, onB string) {
	h.Helper()
	c = h.cluster(ddl, tables...)
	require.NoError(h, mysql.Run(h.Context(), c.mover, c.dsnOf, c.plan("a", "b")))
	keys := map[string]string{}
	for n := 1; len(keys) < 2; n++ {
		keys[c.layout().Locate(strconv.Itoa(n))] = strconv.Itoa(n)
	}
	return c, keys["a"], keys["b"]
}

func (c *cluster) dsnOf(node sharding.Node) string { return c.nodes[node.ID].dsn() }

func second[T any](_ T, err error) error { return err }

func isDuplicate(err error) bool {
	server, bare := err.(*mysqldriver.MySQLError) //nolint:errorlint // applications assert it
	return bare && server.Number == 1062
}

func TestValuesAreEqualAcrossNodesIfTheIndexFindsThemSo(t *testing.T) {
	onBoth(t, func(h host) {
		type column struct{ name, definition, index, value, equal, other string }
		columns := []column{
			{"folded", "varchar(20) COLLATE utf8mb4_general_ci", "", "'Åda'", "'ada  '", "'adb'"},
			{"latin", "varchar(20) COLLATE latin1_german2_ci", "", "'Müller'", "'mueller'", "'muller'"},
			{"bytes", "varbinary(20)", "", "X'ff00'", "X'ff00'", "X'ff'"},
			{"number", "int", "", "7", "'007'", "-7"},
			{"amount", "decimal(5, 2)", "", "1.5", "1.50", "1.51"},
			{"instant", "timestamp(3) NULL", "", "'2024-01-01 12:00:00'", "'2024-01-01 12:00:00.000'", "'2024-01-01 12:00:00.001'"},
			{"begun", "text", "begun(3)", "'abcd'", "'ABCx'", "'abd'"},
			{"pair", "int", "pair, kind", "1", "1", "2"},
			{"trimmed", "varchar(20), bare varchar(20) AS (trim(LEADING '+' FROM trimmed)) VIRTUAL", "bare", "'+44'", "'44'", "'+45'"},
		}
		if !h.mariaDB() {
			columns = append(columns, column{"unpadded", "varchar(20) COLLATE utf8mb4_0900_ai_ci", "", "'ada'", "'ADA'", "'ada '"},
				column{"computed", "varchar(20) COLLATE utf8mb4_bin", "(replace(lower(computed), '.', ''))", "'A.b'", "'ab'", "'a-b'"})
		}
		ddl, table := "CREATE TABLE names (org bigint NOT NULL, id int AUTO_INCREMENT PRIMARY KEY, kind int NOT NULL DEFAULT 0, KEY (org)", mysql.Table{Name: "names", Key: "org"}
		for _, c := range columns {
			if c.index == "" {
				c.index = c.name
			}
			ddl, table.Unique = ddl+fmt.Sprintf(", %s %s, UNIQUE by_%[1]s (%[3]s)", c.name, c.definition, c.index), append(table.Unique, "by_"+c.name)
		}
		c, onA, onB := h.spread(ddl+")", table)
		db := c.open("", mysql.DBConfig{})
		for _, column := range columns {
			insert := func(key, value string) error {
				return second(shardsql.For(db, key).Exec(fmt.Sprintf("INSERT INTO names (org, %s) VALUES (%s, %s)", column.name, key, value)))
			}
			require.NoError(h, insert(onA, column.value), column.name)
			own := insert(onA, column.equal)
			require.True(h, isDuplicate(own), "%s: %v", column.name, own)
			across := insert(onB, column.equal)
			require.True(h, isDuplicate(across), "%s: %v", column.name, across)
			if column.name == "folded" {
				assert.Equal(h, own, across)
			}
			require.NoError(h, insert(onB, column.other), column.name)
			require.NoError(h, insert(onB, "NULL"), column.name)
		}
		for column, value := range map[string]any{"folded": "ADA", "latin": "MÜLLER", "bytes": []byte{0xff, 0}, "number": "7", "amount": 1.5, "begun": "abcd", "bare": "44"} {
			assert.Equal(h, onA, must(shardsql.KeyOf(h.Context(), db, "names."+column, value)), column)
		}
		require.ErrorIs(h, second(shardsql.KeyOf(h.Context(), db, "names.begun", "abcx")), sql.ErrNoRows)
		require.ErrorIs(h, second(shardsql.KeyOf(h.Context(), db, "names.by_pair", 1)), migrate.ErrInvalid)
		assert.Empty(h, details(must(c.mover.Verify(h.Context()))))
	})
}

func TestEveryWayToWriteAUniqueValueClaimsIt(t *testing.T) {
	onBoth(t, func(h host) {
		c, onA, onB := h.spread(`CREATE TABLE users (org bigint PRIMARY KEY, email varchar(40) UNIQUE, visits int DEFAULT 0);
			CREATE TABLE handles (org bigint, name varchar(40) UNIQUE, KEY (org), n int, PRIMARY KEY (org, n));
			CREATE PROCEDURE rename_user(e varchar(40)) UPDATE users SET email = e;
			CREATE PROCEDURE rename_and_fail(e varchar(40)) BEGIN UPDATE users SET email = e; SIGNAL SQLSTATE '45000'; END`,
			mysql.Table{Name: "users", Key: "org", Unique: []string{"email"}}, mysql.Table{Name: "handles", Key: "org", Unique: []string{"name"}})
		db := c.open(oneTrip, mysql.DBConfig{})
		ada, bob := shardsql.For(db, onA), shardsql.For(db, onB)
		must(ada.Exec(`INSERT INTO users (org, email) VALUES (?, 'ada')`, onA))
		must(bob.Exec(`INSERT INTO users (org, email) VALUES (?, 'bob')`, onB))
		for i, statement := range []string{
			`UPDATE users SET email = ?`,
			`UPDATE IGNORE users SET email = ?`,
			`REPLACE INTO users (org, email) VALUES (` + onB + `, ?)`,
			`INSERT INTO users (org) VALUES (` + onB + `) ON DUPLICATE KEY UPDATE email = ?`,
			`UPDATE users SET visits = 1; UPDATE users SET email = ?`,
			`CALL rename_user(?)`,
		} {
			err := second(bob.Exec(statement, "ada"))
			assert.True(h, isDuplicate(err), "%s: %v", statement, err)
			must(bob.Exec(statement, fmt.Sprint("bob", i)))
			assert.Equal(h, onB, must(shardsql.KeyOf(h.Context(), db, "users.email", fmt.Sprint("bob", i))), statement)
		}
		if h.mariaDB() {
			err := bob.QueryRow(`REPLACE INTO users (org, email) VALUES (?, 'ada') RETURNING org`, onB).Scan(new(int))
			assert.True(h, isDuplicate(err), err)
		}

		// These could not claim it.
		require.ErrorIs(h, second(bob.Exec(`UPDATE users SET email = 'ada'; COMMIT`)), shardsql.ErrConfined)
		require.ErrorIs(h, c.try(onB, `UPDATE users SET email = 'ada'`), shardsql.ErrConfined)
		c.do(onB, `UPDATE users SET visits = 2, email = email`)
		tx := must(bob.Begin())
		require.Error(h, second(tx.Exec(`CALL rename_and_fail('ada')`)))
		require.Error(h, tx.Commit())

		// As after the server's own refusal, the transaction goes on.
		tx = must(bob.Begin())
		must(tx.Exec(`UPDATE users SET visits = 9`))
		assert.True(h, isDuplicate(second(tx.Exec(`UPDATE users SET email = 'ada', visits = 10`))))
		require.NoError(h, tx.Commit())
		assert.Equal(h, "bob5 9", c.b.value(`SELECT email, visits FROM users`))

		// A savepoint brings back a row whose value has been taken meanwhile.
		tx = must(bob.Begin())
		must(tx.Exec(`UPDATE users SET email = 'cy'`))
		must(tx.Exec(`SAVEPOINT named`))
		must(tx.Exec(`UPDATE users SET email = NULL`))
		must(ada.Exec(`UPDATE users SET email = 'cy'`))
		assert.True(h, isDuplicate(second(tx.Exec(`ROLLBACK TO named`))))
		require.Error(h, tx.Commit())

		const many = `INSERT INTO handles SELECT ?, concat('h', a.n, '-', b.n), a.n * 100 + b.n FROM
			(WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 40) SELECT n FROM s) a,
			(WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 40) SELECT n FROM s) b`
		must(ada.Exec(many, onA))
		assert.True(h, isDuplicate(second(bob.Exec(many, onB))))
		assert.Empty(h, details(must(c.mover.Verify(h.Context()))))
	})
}

func TestGlobalTablesHaveViewsOfTheirOwn(t *testing.T) {
	onBoth(t, func(h host) {
		c, onA, onB := h.spread(notes+`; CREATE TABLE jobs (id smallint AUTO_INCREMENT PRIMARY KEY, name varchar(10), KEY named (name));
			CREATE TABLE steps (job smallint PRIMARY KEY, FOREIGN KEY (job) REFERENCES jobs (id) ON DELETE CASCADE);
			CREATE VIEW waiting AS SELECT id FROM jobs; CREATE VIEW first_waiting AS SELECT min(id) AS id FROM waiting; CREATE VIEW bodies AS SELECT body FROM notes`,
			notesByOrg, mysql.Table{Name: "jobs", Kind: mysql.Global}, mysql.Table{Name: "steps", Kind: mysql.Global})
		db := c.open("", mysql.DBConfig{})
		add := func() int64 { return must(must(db.Exec(`INSERT INTO jobs (name) VALUES ('poll')`)).LastInsertId()) }
		first := add()
		for _, query := range []string{`SELECT id FROM first_waiting`, `SELECT id FROM jobs FORCE INDEX (named)`} {
			var id int64
			require.NoError(h, db.QueryRow(query).Scan(&id))
			assert.Equal(h, first, id)
			for _, key := range []string{onA, onB} {
				require.ErrorIs(h, shardsql.For(db, key).QueryRow(query).Scan(&id), shardsql.ErrConfined, query)
			}
		}
		for _, statement := range []string{`SELECT * FROM bodies`, `SELECT * FROM notes USE INDEX ()`} {
			require.ErrorIs(h, second(db.Exec(statement)), shardsql.ErrNoKey, statement)
		}
		for range 2 { // each is prepared on a connection that the other has used
			require.NoError(h, must(db.PrepareContext(h.as(migrate.GlobalKey), `SELECT count(*) FROM notes`)).QueryRowContext(h.as(migrate.GlobalKey)).Scan(new(int)))
			require.NoError(h, must(db.Prepare(`SELECT count(*) FROM jobs`)).QueryRow().Scan(new(int)))
		}
		home := c.nodes[c.layout().Locate(migrate.GlobalKey)]
		require.NoError(h, mysql.SetupTokens(h.Context(), home.db.ExecContext))
		tx := must(db.Begin())
		require.NoError(h, mysql.CheckToken(h.Context(), tx, "pollers", ownership.Grant{Slot: 1, Token: 1}))
		require.NoError(h, tx.Commit())
		require.ErrorIs(h, second(db.Exec(`INSERT INTO `+home.name+`.notes VALUES (0, 1, '')`)), shardsql.ErrNoKey)
		require.ErrorIs(h, c.try(migrate.GlobalKey, `DELETE FROM `+home.name+`.jobs`), shardsql.ErrConfined)

		// A cascade fires no trigger, and a deleted row's ID is not given out again.
		require.NoError(h, c.moveTo("a"))
		must(db.Exec(`INSERT INTO steps VALUES (?)`, first))
		var last int64
		require.NoError(h, c.moveWhile(func() {
			last = add()
			must(db.Exec(`DELETE FROM jobs`))
		}))
		assert.Empty(h, c.b.contents("steps"))
		assert.Greater(h, add(), last)
		assert.Empty(h, details(must(c.mover.Verify(h.Context()))))
	})
}

func TestNextIDAndAutoIncrementNeverMeet(t *testing.T) {
	onBoth(t, func(h host) {
		d := h.create(`CREATE TABLE users (org int AUTO_INCREMENT PRIMARY KEY); INSERT INTO users VALUES (5)`).setup(byOrg("users")...)
		c := h.join(d).init(layoutOf("a"))
		db := c.open("", mysql.DBConfig{})
		for round := range 3 {
			late, early := must(shardsql.NextID(h.Context(), db, "users")), must(shardsql.NextID(h.Context(), db, "users"))
			for _, id := range []int64{late, early} {
				d.exec(fmt.Sprintf(`INSERT INTO users VALUES (%d); INSERT INTO users VALUES (), ()`, id))
			}
			if round == 1 {
				d.exec(`UPDATE sharding_counters SET given = reserved - 1`) // as if the block had been used up
			}
		}
		assert.Equal(h, "19 5", d.value(`SELECT count(*), min(org) FROM users`))

		// The keys that follow the last block are taken too, even if their rows have gone.
		highest := must(strconv.ParseInt(d.value(`SELECT max(org) FROM users`), 10, 64))
		d.exec(fmt.Sprint(`UPDATE sharding_counters SET given = reserved; DELETE FROM users WHERE org = `, highest))
		c.adopt()
		assert.Greater(h, must(shardsql.NextID(h.Context(), db, "users")), highest)
	})
}

func TestExecAllLeavesNothingUncheckedInANewDatabase(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.join(h.create(notes).setup(notesByOrg), h.create(notes).setup(notesByOrg)).init(layoutOf("a", "b"))
		db := c.open("", mysql.DBConfig{})
		for key := 1; key <= 6; key++ {
			must(db.ExecContext(h.as(key), `INSERT INTO notes VALUES (?, 1, '')`, key))
		}
		for range 2 {
			assert.EqualValues(h, 6, must(shardsql.ExecAll(h.Context(), db, `UPDATE notes SET body = concat(body, 'x')`)))
			require.ErrorIs(h, second(shardsql.ExecAll(h.Context(), db, `UPDATE notes SET org = org + 100`)), migrate.ErrWrongSlot)
			assert.EqualValues(h, 6, must(shardsql.ExecAll(h.Context(), db, `INSERT INTO notes SELECT org, 2, body FROM notes`)))
			assert.EqualValues(h, 6, must(shardsql.ExecAll(h.Context(), db, `DELETE FROM notes WHERE id = 2`)))
			c.adopt()
		}
	})
}

func TestAValueThatWasWrittenOutsideACallIsClaimedBeforeTheClusterGrows(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.cluster(`CREATE TABLE users (org bigint PRIMARY KEY, email varchar(40) UNIQUE)`, mysql.Table{Name: "users", Key: "org", Unique: []string{"email"}})
		require.NoError(h, mysql.ClaimUnique(h.Context(), c.mover))
		require.NoError(h, c.a.store.SetStrict(h.Context(), false))
		c.a.exec(`INSERT INTO users VALUES (0, 'ann')`)
		require.NoError(h, mysql.Run(h.Context(), c.mover, c.dsnOf, c.plan("a", "b")))
		db := c.open("", mysql.DBConfig{})
		for org := 1; org < 10; org++ {
			assert.True(h, isDuplicate(second(db.ExecContext(h.as(org), `INSERT INTO users VALUES (?, 'ann')`, org))), org)
		}
	})
}
