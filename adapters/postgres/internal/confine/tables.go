package confine

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// The triggers and policies that a table may be given.
var (
	triggers = []string{
		"sharding_row", "sharding_delete", "sharding_rekey", claimTrigger,
		"sharding_lenient", "sharding_strict", "sharding_truncation", "sharding_reference", "sharding_local", "sharding_undeclared",
	}
	policies = []string{openPolicy, ownerPolicy, guard.KeyPolicy}
)

// A table needs a permissive policy beside the one that confines it. The name records who turned row security on.
const (
	openPolicy  = "sharding_open"  // we did
	ownerPolicy = "sharding_owner" // the user
)

// A Stage is how far a database is.
type Stage struct {
	adopted  bool
	standIns bool
	schema   *catalog.Schema
}

// StageOf returns that of a database with this header.
func StageOf(h pgdb.Header, d *catalog.Schema) Stage {
	return Stage{h.Adopted, h.Adopted && len(h.Principals) > 0, d}
}

// A trigger is the text on either side of a table's name in CREATE TRIGGER.
type trigger struct{ events, action string }

func (s Stage) triggers(r *catalog.Relation) map[string]trigger {
	refuse := func(events string) trigger {
		return trigger{`BEFORE ` + events, `WHEN (` + guard.GuardedSQL + `) EXECUTE FUNCTION sharding.refuse()`}
	}
	const writes = `INSERT OR UPDATE OR DELETE`
	switch {
	case r.Kind == sqlschema.Sharded, r.Kind == sqlschema.Global:
	case !s.adopted || r.Derived:
		return nil
	case r.Kind == sqlschema.Local:
		return map[string]trigger{"sharding_local": refuse(`TRUNCATE`)}
	default:
		return map[string]trigger{"sharding_" + r.Kind.String(): refuse(writes + ` OR TRUNCATE`)}
	}
	screen, name := fmt.Sprintf(`EXECUTE FUNCTION sharding.screen('%t')`, r.Adopted), "sharding_lenient"
	if r.Adopted {
		name = "sharding_strict"
	}
	wanted := globalTriggers()
	if r.Kind == sqlschema.Sharded {
		wanted = s.keyTriggers(r)
	}
	if noting, argument := claiming(r); argument != "" {
		wanted[claimTrigger] = noting
	}
	wanted["sharding_truncation"] = trigger{events: `BEFORE TRUNCATE`, action: screen}
	wanted[name] = trigger{events: `BEFORE ` + writes, action: `WHEN (` + guard.KeyedSQL + ` IS NOT true) ` + screen}
	return wanted
}

// keyTriggers returns the row triggers of a sharded table.
func (s Stage) keyTriggers(r *catalog.Relation) map[string]trigger {
	key, kind := r.KeyColumn, ``
	if key.Ordered {
		kind = `'ordered'` // for connections, which read a table's kind of key from its triggers
	}
	watch := func(condition string) string {
		return `FOR EACH ROW WHEN (` + condition + `) EXECUTE FUNCTION sharding.watch(` + kind + `)`
	}
	foreign := func(version string) string {
		if r.Column(r.Key).NotNull {
			return key.Text(version) + ` <> sharding.passing()`
		}
		return `coalesce(` + key.Text(version) + `, E'\x01 null') <> sharding.passing()`
	}
	wanted := map[string]trigger{
		"sharding_row":    {`AFTER INSERT OR UPDATE`, watch(foreign("new."))},
		"sharding_delete": {`AFTER DELETE`, watch(foreign("old."))},
		"sharding_rekey":  {`AFTER UPDATE OF ` + pgdb.Quote(r.Key), watch(key.Text("old.") + ` IS DISTINCT FROM ` + key.Text("new."))},
	}
	for check := range s.referenceChecks(r) {
		wanted[check.name] = check.trigger
	}
	return wanted
}

// policies returns the names of those that a part needs. A stand-in must pass by the user's own on any table, as its principal does.
func (s Stage) policies(r *catalog.Relation, part catalog.Part) (names []string) {
	own := part.Secured && !slices.Contains(part.Policies, openPolicy)
	confined := (r.Kind == sqlschema.Sharded || r.Kind == sqlschema.Global) && r.Adopted && !r.Unconfined
	switch {
	case part.Foreign:
		return nil
	case own && (confined || s.standIns), !confined && part.Secured && s.standIns && hasOwnPolicies(part):
		names = append(names, ownerPolicy)
	case confined:
		names = append(names, openPolicy)
	}
	if confined {
		names = append(names, guard.KeyPolicy)
	}
	return names
}

func hasOwnPolicies(part catalog.Part) bool {
	return slices.ContainsFunc(part.Policies, func(name string) bool { return !slices.Contains(policies, name) })
}

func among(names, ours []string) []string {
	foreign := func(name string) bool {
		return !slices.Contains(ours, name) && !strings.HasPrefix(name, referencePrefix)
	}
	return slices.Sorted(slices.Values(slices.DeleteFunc(slices.Clone(names), foreign)))
}

// Guarded reports whether a table has just the triggers and policies that it should.
func (s Stage) Guarded(r *catalog.Relation) bool {
	wanted := slices.Sorted(maps.Keys(s.triggers(r)))
	_, argument := claiming(r)
	return argument == r.Claiming && !slices.ContainsFunc(r.Parts, func(part catalog.Part) bool {
		needed := among(s.policies(r, part), policies)
		return !part.Foreign && (!slices.Equal(among(part.Enabled, triggers), wanted) ||
			!slices.Equal(among(part.Policies, policies), needed) || len(needed) > 0 && !part.Secured)
	})
}

// Guard returns the statements that replace a table's triggers and policies.
func (s Stage) Guard(r *catalog.Relation) string {
	ddl := Unguard(r)
	for check := range s.referenceChecks(r) {
		ddl += check.function
	}
	wanted := s.triggers(r)
	for i, part := range r.Parts {
		if part.Foreign {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(wanted)) {
			if i == 0 || !strings.HasPrefix(wanted[name].action, `FOR EACH ROW`) { // a partition inherits only row triggers
				ddl += fmt.Sprintf(`CREATE TRIGGER %s %s ON %s %s;`, name, wanted[name].events, part.Name, wanted[name].action)
			}
			ddl += fmt.Sprintf(`ALTER TABLE %s ENABLE ALWAYS TRIGGER %s;`, part.Name, name)
		}
		for _, name := range s.policies(r, part) {
			if name == guard.KeyPolicy {
				condition := guard.Policy(r.KeyColumn, r.HashTags)
				if r.Kind == sqlschema.Global {
					condition = guard.GlobalPolicy(part.Name)
				}
				ddl += fmt.Sprintf(`CREATE POLICY %s ON %s AS RESTRICTIVE USING (%s);`, name, part.Name, condition)
				continue
			}
			ddl += fmt.Sprintf(`CREATE POLICY %s ON %s USING (sharding.unrestricted(%s)); ALTER TABLE %[2]s ENABLE ROW LEVEL SECURITY;`, name, part.Name, pgdb.Literal(part.Name))
		}
	}
	return ddl
}

// Unguard returns the statements that drop a table's triggers and policies.
func Unguard(r *catalog.Relation) (ddl string) {
	for _, part := range r.Parts {
		for _, name := range among(part.Triggers, triggers) {
			ddl += fmt.Sprintf(`DROP TRIGGER %s ON %s;`, name, part.Name)
		}
		for _, name := range among(part.Policies, policies) {
			ddl += fmt.Sprintf(`DROP POLICY %s ON %s;`, name, part.Name)
		}
		if slices.Contains(part.Policies, openPolicy) && !hasOwnPolicies(part) {
			ddl += `ALTER TABLE ` + part.Name + ` DISABLE ROW LEVEL SECURITY;`
		}
	}
	return ddl
}
