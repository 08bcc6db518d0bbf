package admin

import (
	"context"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/upgrade"
	"github.com/sharding/sharding/migrate"
)

// ToolDSN returns one in the driver's form, which sets a variable for each parameter that it does not know.
func (db database) ToolDSN(ctx context.Context, dsn string, readOnly bool) (string, error) {
	server, err := db.Identify(ctx)
	if err != nil {
		return "", err
	}
	cfg, err := mydb.ParseDSN(dsn)
	if err != nil {
		return "", err
	}
	if cfg.Params == nil {
		cfg.Params = map[string]string{}
	}
	node, err := mydb.ReadNode(ctx, db.Pool)
	switch {
	case err != nil:
		return "", mydb.Wrap(err)
	case !readOnly:
		cfg.Params["@sharding_maintenance"] = "1"
		if old, value, _ := strings.Cut(upgrade.Maintenance, " = "); node.Stage == mydb.Upgraded {
			cfg.Params[old] = value
		}
	case server.MariaDB:
		cfg.Params["tx_read_only"] = "1"
	default:
		cfg.Params["transaction_read_only"] = "1"
	}
	if err := mydb.NameTLS(cfg); err != nil {
		return "", err
	}
	return cfg.FormatDSN(), nil
}

// BeginMigration records one that is run by other means, as unfinished.
func (db database) BeginMigration(ctx context.Context, name string) error {
	return db.Session(ctx, migrate.ExclusiveWork, func(c *mydb.Session) error {
		m := &migration{}
		m.Name = name
		return m.insert(c, false)
	})
}

func (db database) Texts(ctx context.Context, table string, columns []string, yield func(string)) error {
	var text string
	values := mydb.JoinEach(columns, "", func(column string) string { return ", quote(CAST(" + column + " AS BINARY))" })
	return db.Session(ctx, migrate.ExclusiveWork, func(c *mydb.Session) error {
		return c.Each("SELECT concat(''"+values+") FROM "+table, []any{&text}, func() { yield(text) })
	})
}

// Empty fires no trigger of ours, and no cascade.
func (db database) Empty(ctx context.Context, tables []string) error {
	return db.Session(ctx, migrate.ExclusiveWork, func(c *mydb.Session) error {
		for _, table := range tables {
			if err := c.Alter("DELETE FROM " + table); err != nil {
				return err
			}
		}
		return nil
	})
}
