// Package rights carries accounts' privileges over to other databases, and tells which the adapter's own account lacks.
package rights

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// A Grant is one privilege of an account or a role within a database.
type Grant struct {
	User, Host string
	Kind       string // TABLE, PROCEDURE or FUNCTION; empty for the whole database
	Name       string
	Column     string
	Privilege  string
}

// ErrUnreadable means that the account may not see what others have been granted.
var ErrUnreadable = fmt.Errorf("%w: this account cannot see the other accounts' privileges, and so cannot carry them over; grant it SELECT on mysql.*", sqlschema.ErrSettings)

// databasePrivileges are the columns of mysql.db that both servers have.
var databasePrivileges = [][2]string{
	{"Select", "SELECT"}, {"Insert", "INSERT"}, {"Update", "UPDATE"}, {"Delete", "DELETE"}, {"Create", "CREATE"}, {"Drop", "DROP"},
	{"Grant", "GRANT"}, {"References", "REFERENCES"}, {"Index", "INDEX"}, {"Alter", "ALTER"}, {"Create_tmp_table", "CREATE TEMPORARY TABLES"},
	{"Lock_tables", "LOCK TABLES"}, {"Create_view", "CREATE VIEW"}, {"Show_view", "SHOW VIEW"}, {"Create_routine", "CREATE ROUTINE"},
	{"Alter_routine", "ALTER ROUTINE"}, {"Execute", "EXECUTE"}, {"Event", "EVENT"}, {"Trigger", "TRIGGER"},
}

// Read returns the grants that hold in a database, those on a pattern of names included.
func Read(c *mydb.Session, database string) ([]Grant, error) {
	return read(c, database, mydb.HexLiteral(database)+" LIKE CAST(Db AS BINARY)")
}

// read takes the condition for the rows of mysql.db.
func read(c *mydb.Session, database, whole string) (grants []Grant, err error) {
	name := mydb.HexLiteral(database)
	bytes := func(columns ...string) string {
		return mydb.JoinEach(columns, ", ", func(column string) string { return "CAST(" + column + " AS BINARY)" })
	}
	held := "concat_ws(',', " + mydb.JoinEach(databasePrivileges, ", ", func(p [2]string) string { return "if(" + p[0] + "_priv = 'Y', '" + p[1] + "', NULL)" }) + ")"
	var row Grant
	err = c.Each("SELECT "+bytes("User", "Host", "''", "''", "''", held)+" FROM mysql.db WHERE "+whole+
		" UNION ALL SELECT "+bytes("User", "Host", "'TABLE'", "Table_name", "''", "Table_priv")+" FROM mysql.tables_priv WHERE CAST(Db AS BINARY) = "+name+
		" UNION ALL SELECT "+bytes("User", "Host", "'TABLE'", "Table_name", "Column_name", "Column_priv")+" FROM mysql.columns_priv WHERE CAST(Db AS BINARY) = "+name+
		" UNION ALL SELECT "+bytes("User", "Host", "Routine_type", "Routine_name", "''", "Proc_priv")+" FROM mysql.procs_priv WHERE CAST(Db AS BINARY) = "+name,
		[]any{&row.User, &row.Host, &row.Kind, &row.Name, &row.Column, &row.Privilege}, func() {
			for privilege := range strings.SplitSeq(strings.ToUpper(row.Privilege), ",") {
				// MariaDB lets everyone into databases named test, by a row that has no user.
				if g := row; privilege != "" && g.User != "" {
					g.Privilege = privilege
					grants = append(grants, g)
				}
			}
		})
	if mydb.HasNumber(err, mydb.TableDenied, mydb.DatabaseDenied) {
		return nil, ErrUnreadable
	}
	return grants, err
}

// ForViews returns those of a database's grants that matter in one of its databases of views.
func ForViews(grants []Grant, sibling mydb.Sibling) []Grant {
	kept := []string{"SELECT", "EXECUTE", "SHOW VIEW", "INSERT", "UPDATE", "DELETE"}
	if sibling != mydb.AllViews {
		kept = append(kept, "CREATE TEMPORARY TABLES")
	}
	return slices.DeleteFunc(slices.Clone(grants), func(g Grant) bool {
		return !slices.Contains(kept, g.Privilege) || strings.HasPrefix(g.Name, "sharding_")
	})
}

// Missing returns the statements that would give a database those of the grants that it lacks.
// Unless the database is yet to be made, it leaves out the ones on objects that are not there.
func Missing(c *mydb.Session, wanted []Grant, database string, made bool) ([]string, error) {
	if len(wanted) == 0 {
		return nil, nil
	}
	held, err := Read(c, database)
	if err != nil {
		return nil, err
	}
	wanted = slices.DeleteFunc(slices.Clone(wanted), setOf(held).covers)
	if made && slices.ContainsFunc(wanted, func(g Grant) bool { return g.Kind != "" }) {
		if wanted, err = onExisting(c, wanted, database); err != nil {
			return nil, err
		}
	}
	pattern, err := patternOf(c, database)
	return statements("GRANT", "TO", wanted, database, pattern), err
}

var escapeWildcards = strings.NewReplacer("_", `\_`, "%", `\%`).Replace

// patternOf returns how a grant on the whole of a database names it. The server takes that for a pattern, unless MySQL has partial revokes.
func patternOf(c *mydb.Session, database string) (_ string, err error) {
	var literal bool
	if !c.MariaDB {
		err = c.Scan("SELECT @@partial_revokes", &literal)
	}
	if literal {
		return database, err
	}
	return escapeWildcards(database), err
}

// statements returns one for each account and object.
func statements(verb, preposition string, grants []Grant, database, pattern string) []string {
	var order []string
	privileges := map[string][]string{}
	for _, g := range grants {
		target := mydb.Quote(pattern) + ".*"
		if g.Kind != "" {
			target = g.Kind + " " + mydb.Quote(database) + "." + mydb.Quote(g.Name)
		}
		if target += " " + preposition + " " + mydb.Quote(g.User); g.Host != "" { // MariaDB's roles have none
			target += "@" + mydb.Quote(g.Host)
		}
		if privileges[target] == nil {
			order = append(order, target)
		}
		privileges[target] = append(privileges[target], g.text())
	}
	for i, target := range order {
		order[i] = verb + " " + strings.Join(privileges[target], ", ") + " ON " + target
	}
	return order
}

// keepsViews is the grant, harmless in itself, which says that an account is meant to have rights on the views that it lacks on the tables.
func keepsViews(g Grant) Grant {
	return Grant{User: g.User, Host: g.Host, Kind: "TABLE", Name: "sharding_gates", Privilege: "REFERENCES"}
}

// Surplus returns the statements that would take from a database of views the rights which are not among the node's grants.
func Surplus(c *mydb.Session, grants []Grant, sibling mydb.Sibling) ([]string, error) {
	database := sibling.Of(c.Database)
	pattern, err := patternOf(c, database)
	if err != nil {
		return nil, err
	}
	held, err := read(c, database, "CAST(Db AS BINARY) = "+mydb.HexLiteral(pattern))
	has := setOf(grants)
	surplus := slices.DeleteFunc(ForViews(held, sibling), func(g Grant) bool { return has.covers(g) || has[keepsViews(g)] })
	return statements("REVOKE", "FROM", surplus, database, pattern), err
}

type grantSet map[Grant]bool

func setOf(grants []Grant) grantSet {
	set := grantSet{}
	for _, g := range grants {
		set[g] = true
	}
	return set
}

// covers reports whether the set has the grant, or the same privilege on the whole database.
func (s grantSet) covers(g Grant) bool {
	return s[g] || s[Grant{User: g.User, Host: g.Host, Privilege: g.Privilege}]
}

func (g Grant) text() string {
	switch {
	case g.Column != "":
		return g.Privilege + " (" + mydb.Quote(g.Column) + ")"
	case g.Privilege == "GRANT":
		return "GRANT OPTION"
	case g.Privilege == "DELETE VERSIONING ROWS":
		return "DELETE HISTORY"
	}
	return g.Privilege
}

func onExisting(c *mydb.Session, grants []Grant, database string) ([]Grant, error) {
	names, err := mydb.List[string](c, fmt.Sprintf(`SELECT CAST(lower(TABLE_NAME) AS BINARY) FROM information_schema.TABLES WHERE TABLE_SCHEMA = %[1]s
		UNION ALL SELECT CAST(lower(ROUTINE_NAME) AS BINARY) FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = %[1]s`, mydb.TextLiteral(database)))
	return slices.DeleteFunc(grants, func(g Grant) bool { return g.Kind != "" && !slices.Contains(names, strings.ToLower(g.Name)) }), err
}

// Carry gives a database those of the grants that it lacks.
func Carry(c *mydb.Session, wanted []Grant, database string) error {
	grants, err := Missing(c, wanted, database, true)
	for _, grant := range grants {
		if err := run(c, grant); err != nil {
			return fmt.Errorf("%w: an account would be locked out, since %s failed; see that it exists on this server, "+
				"and that this account has the privileges WITH GRANT OPTION: %w", sqlschema.ErrSettings, grant, err)
		}
	}
	return err
}

// run sends a GRANT or a REVOKE. MariaDB would create a missing account, with no password. For
// a column it also evaluates the view's condition, which fails unless the session seems to be in a call.
func run(c *mydb.Session, statement string) error {
	if !c.MariaDB {
		return c.Exec(statement)
	}
	if err := c.Exec("SET @sharding_forms = -1"); err != nil {
		return err
	}
	return cmp.Or(c.Exec("SET STATEMENT sql_mode = 'NO_AUTO_CREATE_USER' FOR "+statement), c.Exec("SET @sharding_forms = NULL"))
}

// Mirror lets each account do through the views what it may do in the node's own database, and no more.
func Mirror(c *mydb.Session, siblings []mydb.Sibling) error {
	grants, err := Read(c, c.Database)
	if errors.Is(err, ErrUnreadable) {
		return nil // Problems stops the first time; this is a later one, by a lesser account
	}
	for _, sibling := range siblings {
		var revokes []string // which come first, since one for a table takes its columns' too
		if err == nil {
			revokes, err = Surplus(c, grants, sibling)
		}
		for i := 0; err == nil && i < len(revokes); i++ {
			err = run(c, revokes[i])
		}
		if err == nil {
			err = Carry(c, ForViews(grants, sibling), sibling.Of(c.Database))
		}
	}
	return err
}
