package mysql_test

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/migrate"
)

const (
	deepCascade = `CREATE TABLE roots (org int, id int, PRIMARY KEY (org, id));
				CREATE TABLE stems (org int, id int, PRIMARY KEY (org, id), FOREIGN KEY (org, id) REFERENCES roots (org, id) ON DELETE CASCADE);
				CREATE TABLE leaves (org int, id int, PRIMARY KEY (org, id), FOREIGN KEY (org, id) REFERENCES stems (org, id) ON DELETE CASCADE)`
	secondaryCascade = `CREATE TABLE roots (org int, id int, PRIMARY KEY (id, org), UNIQUE KEY referred (org, id));
				CREATE TABLE stems (org int, id int, PRIMARY KEY (org, id));
				CREATE TABLE leaves (org int, id int, PRIMARY KEY (org, id), FOREIGN KEY (org, id) REFERENCES roots (org, id) ON DELETE CASCADE)`
)

// Without gap locks, a row can arrive between a deletion's trigger and its cascade.
// The move copies that row while the deletion is open, and must hear of it again.
func TestACascadeReachesARowThatCameAfterItsTrigger(t *testing.T) {
	onBoth(t, func(h host) {
		level := "?transaction_isolation="
		if h.mariaDB() {
			level = "?tx_isolation="
		}
		for name, test := range map[string]struct {
			ddl, parent, parameters string
			level                   sql.IsolationLevel
		}{
			"a grandchild":            {deepCascade, "stems", "", sql.LevelReadCommitted},
			"a child of a unique key": {secondaryCascade, "roots FORCE INDEX (referred)", level + "'READ-COMMITTED'", sql.LevelDefault},
		} {
			h.run(name, func(h host) {
				tables := byOrg("roots", "stems", "leaves")
				for i := range tables {
					tables[i].Unconfined = true // for the sake of the hints
				}
				c := h.cluster(test.ddl, tables...)
				c.do("1", `INSERT INTO roots VALUES (1, 1)`, `INSERT INTO stems VALUES (1, 1)`)
				db := c.open(test.parameters, mysql.DBConfig{})
				dirty := &database{host: h, db: h.connect(c.a.dsn() + level + "'READ-UNCOMMITTED'")}
				deleting := make(chan *sql.Tx, 1)
				moved := background(func() error {
					return c.moveWhile(func() {
						inserter, deleter := must(db.BeginTx(h.as(1), nil)), must(db.BeginTx(h.as(1), &sql.TxOptions{Isolation: test.level}))
						must(inserter.Exec(`SELECT id FROM ` + test.parent + ` WHERE org = 1 AND id = 1 LOCK IN SHARE MODE`))
						deleted := background(func() error {
							_, err := deleter.Exec(`DELETE roots FROM roots FORCE INDEX (PRIMARY) WHERE org = 1 AND id = 1`)
							return err
						})
						h.await("the trigger", func() bool {
							return dirty.value(`SELECT count(*) FROM sharding_marks WHERE table_name = 'roots'`) != "0"
						})
						h.await("the cascade", c.a.running("DELETE roots"))
						must(inserter.Exec(`INSERT INTO leaves VALUES (1, 1)`))
						require.NoError(h, inserter.Commit())
						require.NoError(h, <-deleted)
						deleting <- deleter
					})
				})
				h.await("the row's copy", func() bool { return len(c.b.contents("leaves")) > 0 })
				deleter, left := <-deleting, 0
				if !h.mySQL8() && !h.mariaDB() { // MySQL 9.6 cascades before it locks a secondary key, and can itself leave an orphan
					require.NoError(h, deleter.QueryRow(`SELECT count(*) FROM leaves`).Scan(&left))
				}
				require.NoError(h, deleter.Commit())
				require.NoError(h, <-moved)
				require.Len(h, c.b.contents("leaves"), left)
			})
		}
	})
}

func TestACascadeThatLocksGapsMarksOnlyRows(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.cluster(deepCascade, byOrg("roots", "stems", "leaves")...)
		c.do("1", `INSERT INTO roots VALUES (1, 1), (1, 2)`, `INSERT INTO stems VALUES (1, 1), (1, 2)`, `INSERT INTO leaves VALUES (1, 1), (1, 2)`)
		c.advance(c.a, 2, migrate.Tracking)
		c.do("1", `DELETE FROM roots WHERE id = 1`)
		tx := must(c.open("", mysql.DBConfig{}).BeginTx(h.as(1), &sql.TxOptions{Isolation: sql.LevelRepeatableRead}))
		must(tx.Exec(`DELETE FROM roots`))
		require.NoError(h, tx.Commit())
		require.Equal(h, "6 6", c.a.value(`SELECT count(*), count(row_id) FROM sharding_marks`))
	})
}
