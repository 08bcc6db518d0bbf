package mysql_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/keys"
	"github.com/sharding/sharding/migrate"
)

func (d *database) objects() []string {
	return slices.Concat(
		d.rows(`SELECT TABLE_NAME, COLUMN_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = database()`),
		d.rows(`SELECT TABLE_NAME, INDEX_NAME FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = database()`),
		d.rows(`SELECT EVENT_OBJECT_TABLE, TRIGGER_NAME FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = database()`),
		d.rows(`SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA LIKE concat(database(), '\_sharding%')`),
		d.rows(`SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = database()`))
}

func TestSetupRefusesBeforeItChangesAnything(t *testing.T) {
	onBoth(t, func(h host) {
		d := h.create(notes + `; CREATE TABLE odd (padded int(5) zerofill, long_text text, at timestamp NULL, twice int AS (padded * 2));
			CREATE TABLE isam (org int) ENGINE = MyISAM; CREATE VIEW seen AS SELECT 1 AS org`)
		before := d.objects()
		for table, want := range map[*mysql.Table]string{
			{Name: "absent", Key: "org"}: "no table `absent`", {Name: "seen", Key: "org"}: "no table `seen`", {Name: "odd"}: "no column",
			{Name: "odd", Key: "padded"}: "ZEROFILL", {Name: "odd", Key: "long_text"}: "has type text", {Name: "odd", Key: "twice"}: "is generated",
			{Name: "odd", Key: "at", Ordered: true}: "has type timestamp", {Name: "isam", Key: "org"}: "MyISAM",
			{Name: "odd", Key: "at", Kind: mysql.Local}: "takes no key", {Name: "notes", Key: "id"}: `is sharded by "org"`,
		} {
			err := mysql.Setup(h.Context(), d.db, notesByOrg, *table)
			require.ErrorIs(h, err, mysql.ErrSchema)
			require.ErrorContains(h, err, want)
			assert.Contains(h, details(must(mysql.Inspect(h.Context(), d.db, volatileStore, migrate.Inspection{}, notesByOrg, *table)).Problems), want)
		}
		assert.Equal(h, before, d.objects())

		_, err := mysql.NewStore(h.Context(), d.db, volatileStore)
		require.ErrorIs(h, err, migrate.ErrUnprepared)
		assert.Contains(h, details(must(d.store.Inspect(h.Context(), migrate.Inspection{})).Problems), "call Setup")
		_, err = mysql.NewStore(h.Context(), d.db, mysql.Config{})
		require.ErrorIs(h, err, mysql.ErrSettings)
		require.ErrorContains(h, err, "innodb_flush_log_at_trx_commit")

		d.setup(notesByOrg).exec(`UPDATE sharding_store SET format = 4`)
		_, err = mysql.NewStore(h.Context(), d.db, volatileStore)
		require.ErrorIs(h, err, mysql.ErrFormat)
		require.ErrorIs(h, mysql.Setup(h.Context(), d.db, notesByOrg), mysql.ErrFormat)
		d.exec(`UPDATE sharding_store SET format = 3`)
		require.NoError(h, mysql.Teardown(h.Context(), d.db))
		assert.Equal(h, before, d.objects())
	})
}

func TestSetupConverges(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.cluster(notes, notesByOrg)
		c.do("1", `INSERT INTO notes VALUES (1, 1, 'a')`)
		want := c.a.objects()
		for _, damage := range []string{
			`DROP PROCEDURE sharding_check_row`, // as mysqldump does
			`DROP TRIGGER ` + c.a.rows(`SELECT TRIGGER_NAME FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = database()`)[0],
			`DROP DATABASE ` + c.a.name + `_sharding_all`, `DROP VIEW ` + c.a.name + `_sharding_key.notes`,
			`CREATE TABLE fresh LIKE notes; INSERT INTO fresh SELECT * FROM notes; RENAME TABLE notes TO stale, fresh TO notes`,
		} {
			c.a.exec(damage)
			require.ErrorIs(h, c.moveTo("b"), mysql.ErrSchema, damage)
			c.a.setup(notesByOrg).exec(`DROP TABLE IF EXISTS stale`)
			require.NoError(h, c.a.store.Adopt(h.Context(), layoutOf("a")))
			require.Equal(h, want, c.a.objects(), damage)
		}
		c.requireCarried([]string{"notes"}, func() {})
	})
}

func TestRangesKeepTheOrderOfIntegersAndTimes(t *testing.T) {
	onBoth(t, func(h host) {
		noon := time.Date(2024, 3, 1, 12, 0, 0, 0, time.UTC)
		for column, rows := range map[string][][2]string{
			"bigint":      {{keys.IntText(-1 << 63), "-9223372036854775808"}, {keys.IntText(9), "9"}, {keys.IntText(10), "10"}},
			"datetime(3)": {{keys.TimeText(noon.AddDate(-1, 0, 0)), "2023-03-01 12:00:00.000"}, {keys.TimeText(noon), "2024-03-01 12:00:00.000"}, {keys.TimeText(noon.Add(time.Millisecond)), "2024-03-01 12:00:00.001"}},
		} {
			ddl, table := `CREATE TABLE t (k `+column+` PRIMARY KEY)`, mysql.Table{Name: "t", Key: "k", Ordered: true}
			c := h.join(h.create(ddl).setup(table), h.create(ddl).setup(table)).init(must(sharding.NewKeyRange(sharding.Nodes("a"), nil)))
			for _, row := range rows {
				c.do(row[0], `INSERT INTO t VALUES ('`+row[1]+`')`)
			}
			require.ErrorIs(h, c.try(rows[1][1]), sharding.ErrInvalidKey)
			split := must(sharding.NewKeyRange(sharding.Nodes("a", "b"), []string{rows[2][0]}))
			require.NoError(h, c.mover.Run(h.Context(), must(sharding.Diff(c.layout(), split))))
			assert.Equal(h, rows[2][1], c.b.value(`SELECT * FROM t`))
			assert.Empty(h, details(must(c.mover.Verify(h.Context()))))
		}
		plain := h.join(h.create(notes).setup(notesByOrg))
		require.ErrorContains(h, plain.mover.InitLayout(h.Context(), must(sharding.NewKeyRange(sharding.Nodes("a"), nil))), "Table.Ordered")
	})
}

func TestCheckReportsEveryObstacleAtOnce(t *testing.T) {
	onBoth(t, func(h host) {
		const ddl = notes + `; CREATE TABLE plans (id int PRIMARY KEY);
			CREATE TABLE orders (org bigint, id bigint AUTO_INCREMENT PRIMARY KEY, plan int, CONSTRAINT planned FOREIGN KEY (plan) REFERENCES plans (id) ON DELETE CASCADE)`
		c := h.cluster(ddl, append(byOrg("notes", "orders"), mysql.Table{Name: "plans", Kind: mysql.Reference})...)
		c.do("1", `INSERT INTO notes VALUES (1, 1, '')`)
		c.a.exec(`CREATE TABLE forgotten (org int); INSERT INTO forgotten VALUES (1);
			CREATE TABLE pointing (o bigint, FOREIGN KEY (o) REFERENCES orders (id))`)
		require.NoError(h, c.a.fix(`INSERT INTO plans VALUES (1)`))
		c.b.exec(`ALTER TABLE notes MODIFY body varchar(5)`)
		h.create(`CREATE TABLE abroad (o bigint, FOREIGN KEY (o) REFERENCES ` + c.a.name + `.orders (id))`)
		before := c.a.objects()
		problems := must(c.mover.Check(h.Context(), c.plan("b")))
		for _, want := range []string{
			"`forgotten` is not declared", "`pointing` is not sharded", "abroad, in another database", "without firing their triggers",
			"`body` varchar(5)", "call InterleaveIDs", "reference table `plans` is one way",
		} {
			assert.Contains(h, details(problems), want)
		}
		assert.Equal(h, before, c.a.objects())
		cascade := slices.IndexFunc(problems, func(p migrate.Problem) bool { return p.Node == "a" && p.Cure == "make the foreign key RESTRICT" })
		c.a.exec(problems[cascade].SQL)
		assert.NotContains(h, details(must(c.mover.Check(h.Context(), nil))), `node "a": through planned`)
	})
}

func TestMeasure(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.alone(notes, notesByOrg)
		scope := c.everySlot()
		load := func(org, rows int) {
			c.a.exec(fmt.Sprintf(`SET @sharding_mover = 1; REPLACE INTO notes (org, id, body) SELECT %d, a.n * 10 + b.n, '' FROM (SELECT * FROM %s) a, (SELECT * FROM %s) b;
				SET @sharding_mover = NULL; ANALYZE TABLE notes`, org, series(rows/10), series(10)))
		}
		load(1, 300)
		load(2, 100)
		commit := c.hold("2", `DO 1`)
		usage := must(c.a.store.Measure(h.Context(), scope, 1))
		require.NoError(h, commit())
		require.Len(h, usage.Busiest, 1)
		require.Len(h, usage.Largest, 1)
		assert.Equal(h, []any{"1", int64(300), "2"}, []any{usage.Largest[0].Key, usage.Largest[0].Rows, usage.Busiest[0].Key})

		load(3, 32_000) // too many to count
		for _, top := range []int{0, 1} {
			usage = must(c.a.store.Measure(h.Context(), scope, top))
			var rows int64
			for _, slot := range usage.Slots {
				rows += slot.Rows
			}
			assert.InEpsilon(h, 32_400, rows, 0.5)
		}
		require.Len(h, usage.Largest, 1)
		assert.Equal(h, "3", usage.Largest[0].Key)
		assert.InEpsilon(h, 32_000, usage.Largest[0].Rows, 0.5)
		assert.Greater(h, usage.Largest[0].Bytes, 10*usage.Largest[0].Rows)
	})
}

func TestAdoptDeadlocksWithNoCall(t *testing.T) {
	onBoth(t, func(h host) {
		d := h.create(notes, `INSERT INTO notes VALUES (1, 1, '')`).setup(notesByOrg)
		c := h.join(d).init(layoutOf("a"))
		var adopted <-chan error
		require.NoError(h, c.client.Do(h.Context(), "1", func(tx *mysql.Tx) error {
			must(tx.ExecContext(h.Context(), `DO (SELECT count(*) FROM notes)`))
			adopted = background(func() error { return d.store.Adopt(h.Context(), layoutOf("a")) })
			h.await("Adopt to wait", func() bool {
				return d.running("CREATE TRIGGER")() || d.value(`SELECT count(*) FROM sharding_gates`) == fmt.Sprint(slotCount+1)
			})
			_, err := tx.ExecContext(h.Context(), `UPDATE notes SET body = 'read, and then written'`)
			return err
		}))
		for len(adopted) == 0 {
			c.do("1", `DO (SELECT count(*) FROM notes)`, `DO sleep(0.002)`, `UPDATE notes SET body = uuid()`)
		}
		require.NoError(h, <-adopted)
	})
}

func TestARevokeReachesTheViews(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.alone(notes, notesByOrg)
		user := "user_of_" + c.a.name
		c.a.exec(`CREATE USER `+user, `GRANT SELECT, UPDATE ON notes TO `+user, `GRANT DELETE ON `+c.a.name+`.* TO `+user, `GRANT UPDATE (body) ON notes TO `+user)
		c.a.setup(notesByOrg)
		try := func(statement string) error {
			db := must(mysql.OpenDB(h.Context(), c.topo, mysql.DBConfig{DSN: func(sharding.Node) string { return user + strings.TrimPrefix(c.a.dsn(), "root") }}))
			defer func() { require.NoError(h, db.Close()) }()
			return second(db.ExecContext(h.as(1), statement))
		}
		require.NoError(h, try(`DELETE FROM notes`))
		require.NoError(h, try(`UPDATE notes SET id = 1`))

		c.a.exec(`REVOKE DELETE ON `+c.a.name+`.* FROM `+user, `REVOKE UPDATE ON notes FROM `+user, `GRANT UPDATE (body) ON notes TO `+user)
		require.ErrorContains(h, try(`DELETE FROM notes`), "lack rights")
		require.ErrorContains(h, try(`UPDATE notes SET id = 1`), "lack rights")
		require.NoError(h, try(`UPDATE notes SET body = ''`))
		c.a.setup(notesByOrg)
		assert.Empty(h, details(must(c.mover.Check(h.Context(), nil))))
		require.ErrorContains(h, try(`DELETE FROM notes`), "denied")
		require.Regexp(h, "denied|lack rights", try(`UPDATE notes SET id = 1`))
		require.NoError(h, try(`UPDATE notes SET body = ''`))

		c.a.exec(`REVOKE UPDATE (body) ON notes FROM ` + user)
		require.ErrorContains(h, try(`UPDATE notes SET body = ''`), "lack rights")
		c.a.exec(`REVOKE SELECT ON notes FROM ` + user)
		require.ErrorContains(h, try(`SELECT id FROM notes`), "lack rights")

		// An account that cannot read the whole table needs views with the owner's rights.
		c.a.exec(`GRANT INSERT, SELECT (id) ON notes TO ` + user)
		c.a.setup(notesByOrg)
		assert.Empty(h, details(must(c.mover.Check(h.Context(), nil))))
		require.NoError(h, try(`INSERT INTO notes VALUES (1, 1, '')`))
		require.NoError(h, try(`SELECT id FROM notes`))
		require.ErrorContains(h, try(`SELECT body FROM notes`), "denied")
		c.a.exec(`REVOKE INSERT ON notes FROM ` + user)
		assert.Contains(h, details(must(c.mover.Check(h.Context(), nil))), "has lost on the tables")
		c.a.setup(notesByOrg)
		require.ErrorContains(h, try(`INSERT INTO notes VALUES (2, 1, '')`), "denied")
	})
}

func TestATriggerThatSeesTheWholeNodeStopsMoves(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.cluster(notes, notesByOrg)
		c.a.exec(`CREATE VIEW recent AS SELECT id FROM notes`, `CREATE FUNCTION total() RETURNS int READS SQL DATA RETURN (SELECT count(*) FROM recent)`,
			`CREATE FUNCTION total_of(wanted bigint) RETURNS int READS SQL DATA RETURN (SELECT count(*) FROM notes WHERE org = wanted)`)
		for value, refused := range map[string]bool{
			`(SELECT count(*) FROM notes n WHERE n.org = NEW.org)`: false,
			`total_of(NEW.org)`:                      false,
			`NEW.org + (SELECT count(*) FROM notes)`: true,
			`NEW.org + total()`:                      true,
		} {
			c.a.exec(`DROP TRIGGER IF EXISTS number`, `CREATE TRIGGER number BEFORE INSERT ON notes FOR EACH ROW IF @sharding_mover IS NULL THEN SET NEW.body = `+value+`; END IF`)
			c.a.setup(notesByOrg)
			if problems := details(must(c.mover.Check(h.Context(), nil))); refused {
				assert.Contains(h, problems, "with no regard to its key", value)
			} else {
				assert.Empty(h, problems, value)
			}
		}
	})
}
