package rights

import (
	"errors"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// Admit lets every account that may use the tables make guarded calls. If this account may
// not see or give those rights, that is left to the operator: Problems says so before it matters to any that work now.
func Admit(c *mydb.Session) error {
	var needs []Grant
	for name := range strings.FieldsSeq("store tables fences") {
		needs = append(needs, Grant{Kind: "TABLE", Name: "sharding_" + name, Privilege: "SELECT"})
	}
	for name := range strings.FieldsSeq("begin begin_one begin_read begin_scan hide distrust finish take find count reserve") {
		needs = append(needs, Grant{Kind: "PROCEDURE", Name: "sharding_" + name, Privilege: "EXECUTE"})
	}
	grants, err := Read(c, c.Database)
	if err == nil {
		err = Carry(c, forCallers(grants, needs), c.Database)
	}
	if errors.Is(err, sqlschema.ErrSettings) {
		return nil
	}
	return err
}

// ChooseSecurity sets Invoker for each table whose views will still serve all of its accounts. Such a
// view needs SELECT on the whole table, and EXECUTE on its functions, which must exist.
// It reports whether it changed any. An account that cannot see the grants changes nothing.
func ChooseSecurity(c *mydb.Session, found *catalog.Catalog) (changed bool, _ error) {
	grants, err := Read(c, c.Database)
	if errors.Is(err, ErrUnreadable) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	var needs []Grant
	for _, name := range found.ViewFunctions() {
		needs = append(needs, Grant{Kind: "FUNCTION", Name: name, Privilege: "EXECUTE"})
	}
	refused := Carry(c, forCallers(grants, needs), c.Database)
	if refused != nil && !errors.Is(refused, sqlschema.ErrSettings) {
		return false, refused
	}
	has := setOf(grants)
	for _, t := range found.Tables {
		if t.Kind == sqlschema.Undeclared {
			continue
		}
		invoker := refused == nil && !slices.ContainsFunc(grants, func(g Grant) bool {
			uses := g.reachesRows() && (g.Kind == "" || g.Name == t.Name)
			return g == keepsViews(g) || uses && !has.covers(Grant{User: g.User, Host: g.Host, Kind: "TABLE", Name: t.Name, Privilege: "SELECT"})
		})
		changed, t.Invoker = changed || invoker != t.Invoker, invoker
	}
	return changed, nil
}

// forCallers gives the needs, which name no account, to each that may use any table or begin a call.
func forCallers(grants, needs []Grant) (wanted []Grant) {
	seen := map[[2]string]bool{}
	for _, g := range grants {
		if account := [2]string{g.User, g.Host}; !seen[account] && (g.reachesRows() || g.Name == "sharding_begin") {
			seen[account] = true
			for _, need := range needs {
				need.User, need.Host = g.User, g.Host
				wanted = append(wanted, need)
			}
		}
	}
	return wanted
}

func (g Grant) reachesRows() bool {
	return slices.Contains([]string{"SELECT", "INSERT", "UPDATE", "DELETE"}, g.Privilege)
}
