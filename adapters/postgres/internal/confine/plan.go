// Package confine keeps a guarded call to its key's rows. It puts triggers and policies on the
// user's tables, and gives each role that passes by row security stand-ins that do not.
package confine

import (
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

//go:embed plan.sql
var planSQL string

// A Plan is what confining some tables takes and costs.
type Plan struct {
	findings
	schema *catalog.Schema
}

type findings struct {
	CreatesRoles bool
	Principals   []principal
	Views        []view
	Policies     []struct {
		Name, Table string
		Dormant     bool // its table has row security off
	}
	Definers  []definer
	Programs  []struct{ Name, Source string } // the views and routines that a definer could use
	Sidelined []struct {
		Table uint32
		Names []string
	}
	Bound []string // logins that row security would come to apply to
}

// A principal is a role that needs stand-ins.
type principal struct {
	Name  string
	Ready bool   // it can take them
	Taken string // a role has the name of one, and more rights than a stand-in may
}

// A view runs with the rights of an owner whom no policy binds.
type view struct {
	Name, Table string
	Alterable   bool
	Loser       string // a role that would see less if it ran with the caller's rights
}

// NewPlan plans for those of the tables that are not declared unconfined. known are the roles that have stand-ins.
func NewPlan(ctx context.Context, tx pgx.Tx, d *catalog.Schema, tables []*catalog.Relation, known []string) (*Plan, error) {
	var oids []uint32
	for _, r := range tables {
		if !r.Unconfined {
			oids = append(oids, r.OID)
		}
	}
	if len(oids)+len(known) == 0 {
		return &Plan{schema: d}, nil
	}
	found, err := pgdb.ReadQualified[findings](ctx, tx, planSQL, oids, known)
	if err != nil {
		return nil, err
	}
	return &Plan{found[0], d}, nil
}

func obstacle(detail, cure string, sql ...string) migrate.Problem {
	return sqlschema.Problem(migrate.KindUnmovable, detail, cure, sql...).With(migrate.RemedyUnconfined)
}

// Obstacles returns what keeps the tables from being confined.
func (p *Plan) Obstacles() (problems []migrate.Problem) {
	const longestName = 63
	for _, role := range p.Principals {
		switch call, read := guard.StandIns(role.Name); {
		case len(call) > longestName:
			problems = append(problems, obstacle(fmt.Sprintf("role %s has too long a name to be given stand-ins", pgdb.Quote(role.Name)),
				"rename it, or declare the tables unconfined"))
		case role.Taken != "":
			problems = append(problems, obstacle(fmt.Sprintf("role %s has a stand-in's name, and more rights than one may have", pgdb.Quote(role.Taken)),
				"rename it, or declare the tables unconfined"))
		case !role.Ready && !p.CreatesRoles:
			problems = append(problems, obstacle(
				fmt.Sprintf("role %s passes by row security, so its calls need stand-in roles, and creating those takes CREATEROLE", pgdb.Quote(role.Name)),
				"have an administrator create them on every server, or declare the tables unconfined",
				fmt.Sprintf(`CREATE ROLE %[1]s; CREATE ROLE %[2]s; GRANT %[1]s, %[2]s TO %[3]s;`, pgdb.Quote(call), pgdb.Quote(read), pgdb.Quote(role.Name))))
		}
	}
	for _, v := range p.Views {
		detail := fmt.Sprintf("view %s has its owner's rights, and so would show a call every key's rows of %s", v.Name, v.Table)
		const cure = "give the view an owner who may read the table and does not own it"
		if !v.Alterable {
			problems = append(problems, obstacle(detail, cure+", or declare the table unconfined"))
		} else if v.Loser != "" {
			problems = append(problems, obstacle(detail+"; with the caller's rights, it would show less to "+v.Loser,
				cure+", make it security_invoker, or declare the table unconfined"))
		}
	}
	for _, policy := range p.Policies {
		name := fmt.Sprintf("policy %s of table %s", pgdb.Quote(policy.Name), policy.Table)
		if policy.Dormant {
			problems = append(problems, obstacle(name+" is not in force, and confinement would turn it on",
				"drop it, enable row security yourself, or declare the table unconfined"))
		} else {
			problems = append(problems, obstacle(name+" would treat the stand-in that the owner's calls take unlike the owner",
				"have it name the roles that it is for and leave out the owner, force row security on all the sharded tables, or declare them unconfined"))
		}
	}
	return problems
}

// Undone returns what the plan has yet to do, as problems of tables that are confined already.
func (p *Plan) Undone() (problems []migrate.Problem) {
	lost := func(format string, args ...any) {
		problems = append(problems, sqlschema.Problem(migrate.KindUnready, fmt.Sprintf(format, args...), "set it up again").With(migrate.RemedySetup))
	}
	for _, v := range p.Views {
		lost("view %s shows a call every key's rows of %s", v.Name, v.Table)
	}
	for _, role := range p.Principals {
		if !role.Ready {
			lost("role %s passes by row security and has no stand-ins, so it can make no call", pgdb.Quote(role.Name))
		}
	}
	return problems
}

// Costs returns warnings of what confinement will slow down or refuse, for the tables that are yet to be adopted.
func (p *Plan) Costs() (problems []migrate.Problem) {
	warn := func(detail, cure string) {
		problem := sqlschema.Problem(migrate.KindSchema, detail, cure).With(migrate.RemedyUnconfined)
		problem.Warning = true
		problems = append(problems, problem)
	}
	for _, indexes := range p.Sidelined {
		if r := p.schema.ByOID[indexes.Table]; !r.Adopted {
			warn(fmt.Sprintf("once table %s is confined, a call cannot search by index %s, whose operators or functions are not leakproof", r, strings.Join(indexes.Names, ", ")),
				"if a key has too many rows to read them all, index a stored generated column instead, or declare the table unconfined")
		}
	}
	if len(p.Bound) > 0 {
		warn("once the tables are confined, pg_dump and a plain COPY FROM will fail for role "+pgdb.QuoteAll(p.Bound),
			"back up as the tables' owner, give pg_dump --enable-row-security, or declare the tables unconfined")
	}
	return problems
}
