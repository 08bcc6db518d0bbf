package rights

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// An account is the session's own.
type account struct {
	name   string   // as in user@host
	grants []string // as SHOW GRANTS has them, those of its roles included
}

func (a account) String() string {
	at := max(strings.LastIndex(a.name, "@"), 0)
	return mydb.Quote(a.name[:at]) + "@" + mydb.Quote(strings.TrimPrefix(a.name[at:], "@"))
}

// hasGlobal reports whether it has any of the privileges on the whole server.
func (a account) hasGlobal(privileges ...string) bool {
	return slices.ContainsFunc(a.grants, func(line string) bool {
		list, _, global := strings.Cut(strings.TrimPrefix(line, "GRANT "), " ON *.* TO ")
		return global && slices.ContainsFunc(strings.Split(list, ","), func(held string) bool {
			held = strings.TrimSpace(held)
			return held == "ALL PRIVILEGES" || slices.Contains(privileges, held)
		})
	})
}

func lacking(detail, cure, statement string) migrate.Problem {
	return migrate.Problem{Kind: migrate.KindUnmovable, Detail: detail, Cure: cure, SQL: statement, Err: sqlschema.ErrSettings}
}

// Problems returns what would keep the session's account from adopting the database. The catalog must have its programs.
func Problems(c *mydb.Session, found *catalog.Catalog) (problems []migrate.Problem, err error) {
	var own account
	var untrusted bool
	if err := c.Scan("SELECT current_user(), @@log_bin AND NOT @@log_bin_trust_function_creators", &own.name, &untrusted); err != nil {
		return nil, err
	}
	if own.grants, err = mydb.List[string](c, "SHOW GRANTS"); err != nil {
		return nil, err
	}
	if untrusted && !own.hasGlobal("SUPER") {
		problems = append(problems, lacking("the server has a binary log, and so lets only an account with SUPER create the guard's triggers and functions",
			"turn on log_bin_trust_function_creators, which is safe with binlog_format = ROW", "SET GLOBAL log_bin_trust_function_creators = 1;"))
	}
	if !found.NeedsViews() {
		return problems, nil
	}
	views, err := own.viewProblems(c, found)
	return append(problems, views...), err
}

func (a account) viewProblems(c *mydb.Session, found *catalog.Catalog) (problems []migrate.Problem, err error) {
	prefix := mydb.SiblingPrefix(c.Database)
	grantViews := "GRANT ALL ON " + mydb.Quote(escapeWildcards(prefix)+"%") + ".* TO " + a.String() + " WITH GRANT OPTION;"
	for _, sibling := range mydb.Siblings {
		if err := c.Exec("DO (SELECT 1 FROM " + mydb.Quote(sibling.Of(c.Database)) + ".sharding_none)"); mydb.HasNumber(err, mydb.DatabaseDenied, mydb.TableDenied) {
			problems = append(problems, lacking(fmt.Sprintf("this account may not create the databases %s*, whose views confine each call to its key", prefix),
				"grant it that, or declare every sharded table unconfined", grantViews))
			break
		}
	}
	if i := slices.IndexFunc(found.Programs, func(p catalog.Program) bool { return p.Kind != "EVENT" && p.Definer != a.name }); i >= 0 &&
		!a.hasGlobal("SUPER", "SET USER", "SET_USER_ID", "SET_ANY_DEFINER") {
		problems = append(problems, lacking(fmt.Sprintf("%s is defined by %s, so this account cannot copy it", found.Programs[i], found.Programs[i].Definer),
			"define it as this account, or grant this account SET_ANY_DEFINER (SET_USER_ID on MySQL 8.0, SET USER on MariaDB)", ""))
	}
	grants, err := Read(c, c.Database)
	if errors.Is(err, ErrUnreadable) {
		return append(problems, lacking("this account cannot see which others use the database, and so cannot give them the same rights on its views or on a new node",
			"let it read the grants", "GRANT SELECT ON mysql.* TO "+a.String()+";")), nil
	}
	if err != nil || len(problems) > 0 || slices.ContainsFunc(a.grants, func(line string) bool { return strings.Contains(line, "WITH GRANT OPTION") }) {
		return problems, err
	}
	missing, err := Missing(c, ForViews(grants, mydb.KeyViews), mydb.KeyViews.Of(c.Database), false)
	if len(missing) > 0 {
		problems = append(problems, lacking("other accounts use the database, and this one cannot give them the same rights on its views", "let it grant them", grantViews))
	}
	return problems, err
}
