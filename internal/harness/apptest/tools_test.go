package apptest

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	golangmigrate "github.com/golang-migrate/migrate/v4"
	_ "github.com/golang-migrate/migrate/v4/database/mysql"
	_ "github.com/golang-migrate/migrate/v4/database/pgx/v5"
	"github.com/golang-migrate/migrate/v4/source/iofs"
	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/shardsql"
)

var steps = []string{
	"CREATE TABLE users (id bigint PRIMARY KEY)",
	"CREATE TABLE notes (owner bigint PRIMARY KEY, body varchar(20))",
	"INSERT INTO notes SELECT id, 'welcome' FROM users",
	"CREATE TABLE plans (id serial PRIMARY KEY, name varchar(20), made timestamp(6) NULL DEFAULT CURRENT_TIMESTAMP(6))",
	"INSERT INTO plans (name) VALUES ('free'), ('paid')",
	"CREATE TABLE settings (id serial PRIMARY KEY, name varchar(20), made timestamp(6) NULL DEFAULT CURRENT_TIMESTAMP(6))",
	"INSERT INTO settings (name) VALUES ('theme')",
}

// A tool applies the first n steps.
type tool func(ctx context.Context, driver, dsn string, n int) error

func folder(n int, suffix, header string) fstest.MapFS {
	files := fstest.MapFS{}
	for i, step := range steps[:n] {
		files[strconv.Itoa(i+1)+"_step"+suffix] = &fstest.MapFile{Data: []byte(header + step + ";\n")}
	}
	return files
}

func TestGoose(t *testing.T) {
	testTool(t, func(ctx context.Context, driver, dsn string, n int) error {
		dialect := map[string]goose.Dialect{"pgx": goose.DialectPostgres, "mysql": goose.DialectMySQL}[driver]
		provider := must(goose.NewProvider(dialect, must(sql.Open(driver, dsn)), folder(n, ".sql", "-- +goose Up\n")))
		_, err := provider.Up(ctx)
		return errors.Join(err, provider.Close())
	})
}

func TestGolangMigrate(t *testing.T) {
	testTool(t, func(_ context.Context, driver, dsn string, n int) error {
		url := "mysql://" + dsn
		if driver == "pgx" {
			url = strings.Replace(dsn, "postgres", "pgx5", 1)
		}
		m, err := golangmigrate.NewWithSourceInstance("iofs", must(iofs.New(folder(n, ".up.sql", ""), ".")), url)
		if err != nil {
			return err
		}
		if err = m.Up(); errors.Is(err, golangmigrate.ErrNoChange) {
			err = nil
		}
		_, closing := m.Close()
		return errors.Join(err, closing)
	})
}

func testTool(t *testing.T, up tool) {
	onEachEngine(t, func(c *cluster) {
		ctx, tables := c.Context(), []shardsql.Table{
			{Name: "users", Key: "id"}, {Name: "notes", Key: "owner"}, {Name: "plans", Kind: shardsql.Reference}, {Name: "settings", Kind: shardsql.Global},
		}
		require.NoError(c, up(ctx, c.driver, c.dsn(c.node("a")), 1))
		c.script(c.node("a"), "INSERT INTO users VALUES (1), (2), (3), (4), (5), (6)")
		c.init(tables[:1])
		c.adopt()
		c.spread("a", "b")

		errDown := errors.New("down")
		each := func(failing string) error {
			return c.each(ctx, c.mover, c.dsn, tables, func(ctx context.Context, node sharding.Node, dsn string) error {
				if node.ID == failing {
					return errDown
				}
				return up(ctx, c.driver, dsn, len(steps))
			})
		}
		require.ErrorIs(c, each("b"), errDown)
		require.Error(c, c.run(ctx, c.mover, c.dsn, c.plan("b")), "it is half done")
		require.NoError(c, each(""))
		c.spread("a", "b", "c")
		require.NoError(c, each(""), "the new node knows what it has had")
		c.requireSound()
		assert.Empty(c, must(c.mover.Status(ctx)).Problems)

		db := must(c.openDB(ctx, c.topo, c.dsn))
		defer func() { _ = db.Close() }()
		var notes, settings int
		require.NoError(c, db.QueryRow("SELECT count(*) FROM settings").Scan(&settings))
		assert.Equal(c, 1, settings)
		require.NoError(c, shardsql.For(db, "4").QueryRow("SELECT count(*) FROM notes").Scan(&notes))
		assert.Equal(c, 1, notes)
		assert.EqualValues(c, 6, must(shardsql.ExecAll(ctx, db, "DELETE FROM notes")))
	})
}
