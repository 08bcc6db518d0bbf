package sqlbackup

import (
	"bufio"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sharding/sharding/internal/sqlrows"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/shardsql"
)

// A Tenant is one key's rows in all the sharded tables. Each method is one guarded
// transaction, on whichever node has the key, and opens its own connections.
type Tenant struct {
	cluster Cluster
	key     string
	cfg     shardsql.BackupConfig
}

// NewTenant does no I/O.
func NewTenant(c Cluster, key string, cfg shardsql.BackupConfig) *Tenant { return &Tenant{c, key, cfg} }

// An openTenant is a tenant during one of its methods.
type openTenant struct {
	*Tenant
	*Tables
	db      *sql.DB
	sharded []sqlschema.Table // parents first
	cyclic  bool              // no order satisfies their foreign keys
}

func (t *Tenant) with(ctx context.Context, fn func(*openTenant) error) error {
	doc, err := t.cluster.Topology.Load(ctx)
	if err != nil {
		return err
	}
	o := &openTenant{Tenant: t}
	for _, node := range doc.Layout.Nodes() {
		if node.ID == doc.Layout.Locate(t.key) {
			o.Tables, err = t.cluster.Describe(ctx, t.cluster.DSN(node), t.key)
		}
	}
	if err != nil {
		return err
	}
	ordered, cyclic := sqlschema.Order(o.Names(sqlschema.Sharded), func(name string) (parents []string) {
		for _, fk := range o.table(name).ForeignKeys {
			parents = append(parents, fk.ParentName)
		}
		return parents
	})
	for _, name := range ordered {
		o.sharded, o.cyclic = append(o.sharded, o.table(name)), o.cyclic || cyclic[name]
	}
	if o.db, err = t.cluster.OpenDB(ctx); err != nil {
		return err
	}
	return errors.Join(fn(o), o.db.Close())
}

func (o *openTenant) table(quoted string) sqlschema.Table {
	for _, t := range o.Database.Tables {
		if t.Quoted == quoted {
			return t
		}
	}
	return sqlschema.Table{}
}

func (o *openTenant) rowsOf(t sqlschema.Table) string {
	return " FROM " + o.Qualifier + t.Quoted + " WHERE " + o.Where[t.Quoted]
}

// label is a table's name for people.
func (o *openTenant) label(t sqlschema.Table) string {
	if slices.ContainsFunc(o.sharded, func(other sqlschema.Table) bool { return other.Name == t.Name && other.Quoted != t.Quoted }) {
		return t.Quoted
	}
	return t.Name
}

var snapshot = &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true}

func (o *openTenant) transact(ctx context.Context, options *sql.TxOptions, fn func(*sql.Tx) error) error {
	tx, err := shardsql.For(o.db, o.key).BeginTx(ctx, options)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it fails after a commit
	for _, statement := range o.Begin {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// confirm counts the rows, and shows them beside the saved ones.
func (o *openTenant) confirm(ctx context.Context, preview shardsql.Preview, saved map[string]int64) error {
	if o.cfg.Confirm == nil {
		return nil
	}
	err := o.transact(ctx, snapshot, func(tx *sql.Tx) error {
		for _, t := range o.sharded {
			count := shardsql.RowCount{Table: o.label(t), Saved: saved[t.Quoted]}
			if err := tx.QueryRowContext(ctx, o.Lead+"SELECT count(*)"+o.rowsOf(t)).Scan(&count.Rows); err != nil {
				return err
			}
			preview.Tables = append(preview.Tables, count)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return o.cfg.Confirm(preview)
}

// Export writes the rows as they are at one instant: a JSON object that has an array of rows
// for each table. Bytes are in hexadecimal after \x.
func (t *Tenant) Export(ctx context.Context, w io.Writer) error {
	return t.with(ctx, func(o *openTenant) error {
		if err := o.confirm(ctx, shardsql.Preview{}, nil); err != nil {
			return err
		}
		out := bufio.NewWriter(w)
		err := o.transact(ctx, snapshot, func(tx *sql.Tx) error {
			fmt.Fprint(out, "{")
			for i, table := range o.sharded {
				fmt.Fprintf(out, "%s\n%s: [", comma(i), asJSON(o.label(table)))
				if err := o.exportTable(ctx, tx, table, out); err != nil {
					return err
				}
				fmt.Fprint(out, "]")
			}
			return nil
		})
		if err != nil {
			return err
		}
		fmt.Fprintln(out, "\n}")
		return out.Flush()
	})
}

func (o *openTenant) exportTable(ctx context.Context, tx *sql.Tx, t sqlschema.Table, out io.Writer) error {
	var quoted, names []string
	for _, c := range t.Columns {
		quoted, names = append(quoted, cmp.Or(o.Exact[[2]string{t.Quoted, c.Name}], o.Quote(c.Name))), append(names, asJSON(c.Name))
	}
	rows, err := tx.QueryContext(ctx, o.Lead+"SELECT "+strings.Join(quoted, ", ")+o.rowsOf(t))
	if err != nil {
		return err
	}
	written := 0
	return sqlrows.Each(rows, func(row []any) error {
		fmt.Fprintf(out, "%s\n  {", comma(written))
		for i, value := range row {
			fmt.Fprintf(out, "%s%s:%s", comma(i), names[i], asJSON(value))
		}
		written++
		_, err := fmt.Fprint(out, "}") // a buffer keeps its first failure
		return err
	})
}

func comma(index int) string { return ","[:min(index, 1)] }

func asJSON(value any) string {
	data, _ := json.Marshal(value) // it is one of the plain values of sqlrows
	return string(data)
}
