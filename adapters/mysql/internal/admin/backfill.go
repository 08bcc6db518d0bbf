package admin

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// backfill runs the statement in a database of views that have a few keys' rows at a time. That
// has only what the statement names, so it fails rather than reach a table by another way.
func (m *migration) backfill(db database, user *mydb.Session, r record) error {
	return db.Session(user.Ctx, migrate.ExclusiveWork, func(c *mydb.Session) error {
		found, err := catalog.Read(c)
		if err == nil {
			err = errors.Join(c.Patient(), found.ReadPrograms(c))
		}
		if err != nil {
			return err
		}
		named := slices.DeleteFunc(slices.Clone(found.Tables), func(t *catalog.Table) bool { return !t.Exists || !sqltext.Mentions(m.statements[0], t.Name) })
		f := &filling{migration: m, own: c, user: user, record: r, statement: found.Localize(m.statements[0]), database: mydb.FillViews.Of(c.Database)}
		f.sharded = slices.DeleteFunc(slices.Clone(named), func(t *catalog.Table) bool { return !t.Sharded() })
		switch {
		case len(f.sharded) > 0:
		case r.progress == 0:
			return m.step(user, 1, "NULL", f.statement)
		default:
			return nil
		}
		drop := "DROP DATABASE IF EXISTS " + mydb.Quote(f.database)
		if err := c.Alter(drop); mydb.HasNumber(err, mydb.DatabaseDenied) {
			return migrate.RemedyCheck.Errorf("%w: a backfill needs the right to create database %s: %w", sqlschema.ErrSettings, mydb.Quote(f.database), err)
		}
		if err = f.prepare(found, named); err == nil {
			err = user.Within(f.database, f.run)
		}
		return errors.Join(err, c.Exec("DROP TEMPORARY TABLE IF EXISTS sharding_backfill"), c.Alter(drop))
	})
}

type filling struct {
	*migration
	record
	own, user *mydb.Session
	statement string
	database  string
	sharded   []*catalog.Table
}

// prepare lists the keys, and makes the views that are the same in every step.
func (f *filling) prepare(found *catalog.Catalog, named []*catalog.Table) error {
	var definitions []catalog.Definition
	for _, p := range found.Programs {
		if p.Kind == "FUNCTION" && sqltext.Mentions(f.statements[0], p.Name) {
			d, err := found.Show(f.own, p.Kind, p.Name)
			if definitions = append(definitions, d); err != nil {
				return err
			}
		}
	}
	if err := f.own.Exec("CREATE TEMPORARY TABLE sharding_backfill (row_key varbinary(3072) PRIMARY KEY) ENGINE = InnoDB"); err != nil {
		return err
	}
	for _, t := range named {
		if !t.Sharded() {
			definitions = append(definitions, view(t, ""))
		} else if err := f.own.Exec(fmt.Sprintf("INSERT IGNORE INTO sharding_backfill SELECT %s FROM %s WHERE %[3]s IS NOT NULL GROUP BY %[3]s", t.Key(""), t, mydb.Quote(t.KeyName))); err != nil {
			return err
		}
	}
	if err := createSibling(f.own, f.database); err != nil {
		return err
	}
	return f.create(definitions)
}

func view(t *catalog.Table, condition string) catalog.Definition {
	return catalog.Definition{Object: mydb.Object{Kind: "VIEW", Name: t.Name, Statement: t.View(condition)}}
}

func (f *filling) create(definitions []catalog.Definition) error {
	return f.own.Within(f.database, func() error {
		return catalog.CreateAll(definitions, func(d catalog.Definition) error { return d.Create(f.own, true) })
	})
}

// run takes as many keys in each step as keep it short. A node with none still tries the statement.
func (f *filling) run() error {
	const short = 100 * time.Millisecond
	for size := 4; ; {
		after := "true"
		if f.resumption.Valid {
			after = "row_key > " + mydb.HexLiteral(f.resumption.String)
		}
		keys, err := mydb.List[string](f.own, fmt.Sprintf("SELECT row_key FROM sharding_backfill WHERE %s ORDER BY row_key LIMIT %d", after, size))
		if err != nil || len(keys) == 0 && f.progress > 0 {
			return err
		}
		views := make([]catalog.Definition, len(f.sharded))
		for i, t := range f.sharded {
			views[i] = view(t, t.KeyColumn().Among(keys))
		}
		if err := f.create(views); err != nil {
			return err
		}
		lastKey, start := "NULL", time.Now()
		if len(keys) > 0 {
			f.resumption.String, f.resumption.Valid = keys[len(keys)-1], true
			lastKey = mydb.HexLiteral(f.resumption.String)
		}
		f.progress++
		if err := f.step(f.user, f.progress, lastKey, f.statement); err != nil {
			return err
		}
		// A table with no index on its key is read whole by every step, however few its keys.
		scans := slices.ContainsFunc(f.sharded, func(t *catalog.Table) bool { return t.KeyIndex() == "" })
		if took := time.Since(start); took < short || scans {
			size = min(2*size, 4*mydb.PageSize)
		} else if took > 4*short {
			size = max(size/2, 1)
		}
	}
}
