package confine

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/postgres/internal/lex"
	"github.com/sharding/sharding/internal/sqlreads"
	"github.com/sharding/sharding/migrate"
)

// A definer is a SECURITY DEFINER routine. It passes by the policies of some tables, and so does all that it uses.
type definer struct {
	Name, Source string
	Trigger      bool
	Tables       []exposed
}

type exposed struct {
	OID  uint32
	Name string
}

// Leaks returns the ways by which a call could still read other keys' rows. They do no harm on one node.
func (p *Plan) Leaks() (problems []migrate.Problem) {
	if len(p.Definers) == 0 {
		return nil
	}
	schema := sqlreads.NewSchema(p.schema.Generic(nil))
	programs := map[string][]sqlreads.Code{}
	for _, program := range p.Programs {
		programs[program.Name] = append(programs[program.Name], lex.Code(program.Source))
	}
	for _, f := range p.Definers {
		seen := f.seen(schema, lex.Code(f.Source).Reach(programs))
		i := slices.IndexFunc(f.Tables, func(t exposed) bool { return seen[strings.ToLower(p.schema.ByOID[t.OID].Name)] })
		if i < 0 {
			continue
		}
		cure := "make it SECURITY INVOKER, give it an owner who does not own the table, or declare the table unconfined"
		if f.Trigger {
			cure = fmt.Sprintf("have each such query compare %s with the row's own key; or %s", p.schema.ByOID[f.Tables[i].OID].Key, cure)
		}
		problems = append(problems, obstacle(fmt.Sprintf("function %s is SECURITY DEFINER, and so sees whichever rows of %s are on its node", f.Name, f.Tables[i].Name), cure))
	}
	return problems
}

// seen returns the names under which it may see other keys' rows. A trigger's writes are
// checked, and it has a row to take the key from, so only its other reads count.
func (f definer) seen(schema sqlreads.Schema, reached []sqlreads.Code) map[string]bool {
	names := map[string]bool{}
	for _, code := range reached {
		if f.Trigger {
			for _, read := range schema.Reads(code) {
				names[read.Table] = names[read.Table] || !read.Keyed
			}
			continue
		}
		for _, name := range code {
			names[name] = true
		}
	}
	return names
}
