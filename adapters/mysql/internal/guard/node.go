// Package guard admits an application's call on one connection, confines it and ends it,
// and knows what the errors of its statements mean.
package guard

import (
	"context"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/internal/sqlschema"
)

// A Conn is one connection to a node.
type Conn interface {
	Run(ctx context.Context, statement string) error
	// List returns a query's only column, which must hold text.
	List(ctx context.Context, query string) ([]string, error)
}

// Pooled is a [Conn] of database/sql's.
type Pooled struct{ *sql.Conn }

// Run implements [Conn].
func (c Pooled) Run(ctx context.Context, statement string) error {
	_, err := c.ExecContext(ctx, statement)
	return err
}

// List implements [Conn].
func (c Pooled) List(ctx context.Context, query string) ([]string, error) {
	return mydb.List[string](&mydb.Session{Ctx: ctx, Conn: c.Conn}, query)
}

func text(ctx context.Context, conn Conn, query string) (string, error) {
	values, err := conn.List(ctx, query)
	return strings.Join(values, ""), err
}

// A Node is what a client must know of a database, as of one edition of its declarations. It is immutable.
type Node struct {
	database            string
	prefix              string   // the database, as it qualifies a name
	origin              string   // as in [mydb.Node], unless it is this one
	declared            []string // the names of tables
	edition             int
	confined            bool
	MariaDB             bool
	stage               mydb.Stage
	tables              []table // the sharded ones
	globals, references []string
	hasClaimed          bool
	forms               catalog.KeyForms
}

type table struct {
	catalog.KeyColumn
	name                 string
	unconfined, hashTags bool
	claimed              []catalog.Claimed
}

// ReadNode reads the database that a connection uses.
func ReadNode(ctx context.Context, conn Conn) (*Node, error) {
	answer, err := text(ctx, conn, `SELECT concat(@@autocommit + 0, version() LIKE '%MariaDB%', coalesce(database(), ''))`)
	switch {
	case err != nil:
		return nil, mydb.Wrap(err)
	case answer[0] != '1': // the first call would see the database as it is now, however late it came
		return nil, fmt.Errorf("%w: autocommit is off; connect with autocommit=1", sqlschema.ErrSettings)
	}
	return Node{database: answer[2:], prefix: mydb.Quote(answer[2:]) + ".", MariaDB: answer[1] == '1'}.reread(ctx, conn)
}

// reread takes one statement, so that the edition is that of the declarations.
func (n Node) reread(ctx context.Context, conn Conn) (*Node, error) {
	rows, err := conn.List(ctx, `SELECT concat_ws(',', 'node', format, hex(stage), edition, confined, hex(coalesce(origin, ''))) FROM `+n.prefix+`sharding_store
		UNION ALL SELECT concat_ws(',', kind, hex(name), hex(key_column), hex(key_form), unconfined, hash_tags, hex(coalesce(claimed, 'null')))
		FROM `+n.prefix+`sharding_tables
		LIMIT 2147483647`)
	if err != nil {
		return nil, mydb.Wrap(mydb.CheckFormat(0, "", err))
	}
	n, err = Node{database: n.database, prefix: n.prefix, MariaDB: n.MariaDB}, sqlschema.ErrNotSetUp
	for _, row := range rows {
		fields := strings.Split(row, ",")
		number := func(i int) int { value, _ := strconv.Atoi(fields[i]); return value }
		name := func(i int) string { return unhex(fields[i]) }
		if fields[0] != "node" {
			n.declared = append(n.declared, name(1))
		}
		switch fields[0] {
		case "node":
			if n.origin = name(5); n.origin == n.database {
				n.origin = ""
			}
			n.stage, n.edition, n.confined = mydb.Stage(name(2)), number(3), number(4) == 1
			err = mydb.CheckFormat(number(1), n.stage, nil)
		case "global":
			n.globals = append(n.globals, name(1))
		case "reference":
			n.references = append(n.references, name(1))
		case "sharded":
			key := catalog.KeyColumn{From: mydb.Quote(name(1)), Name: name(2), Form: catalog.KeyForm(name(3))}
			t := table{KeyColumn: key, name: name(1), unconfined: number(4) == 1, hashTags: number(5) == 1}
			if err := json.Unmarshal([]byte(name(6)), &t.claimed); err != nil {
				return nil, fmt.Errorf("mysql: reading the declaration of %s: %w", t.From, err)
			}
			if n.tables, n.hasClaimed = append(n.tables, t), n.hasClaimed || len(t.claimed) > 0; !slices.Contains(n.forms, key.Form) {
				n.forms = append(n.forms, key.Form)
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return &n, nil
}

func (n *Node) table(name string) *table {
	if i := slices.IndexFunc(n.tables, func(t table) bool { return strings.EqualFold(t.name, name) }); i >= 0 {
		return &n.tables[i]
	}
	return nil
}

func hasName(tables []string, name string) bool {
	return slices.ContainsFunc(tables, func(other string) bool { return strings.EqualFold(other, name) })
}

// unhex takes what the server's hex() made.
func unhex(digits string) string {
	value, _ := hex.DecodeString(digits)
	return string(value)
}

// PastViews begins a statement of the library's own that needs the tables, for their invisible columns.
const PastViews = "/* sharding: past the views */ "

// Localize takes the name of the node's database, or of the cluster's first, from before
// a query's tables. With it, the query would pass by the views, or use another node's rows.
func (n *Node) Localize(query string) string {
	if strings.HasPrefix(query, PastViews) {
		return query
	}
	return sqltext.Localize(query, func(name string) bool { return hasName(n.declared, name) }, n.database, n.origin)
}
