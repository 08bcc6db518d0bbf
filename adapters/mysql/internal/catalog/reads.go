package catalog

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/internal/sqlreads"
	"github.com/sharding/sharding/migrate"
)

// triggerReads finds the user's triggers that may read other keys' rows. No view confines
// a trigger, or the routines and views that it uses.
func (t *Table) triggerReads(readsOf func(body string) []sqlreads.Read) (problems []migrate.Problem) {
	for _, trigger := range slices.DeleteFunc(slices.Clone(t.Triggers), Trigger.Ours) {
		var named []*Table
		for _, r := range readsOf(trigger.Body) {
			read := t.catalog.anyCase(r.Table)
			switch {
			case !read.Moves() || slices.Contains(named, read):
				continue
			case read.Kind != t.Kind:
				problems = append(problems, Unmovable(
					fmt.Sprintf("trigger %s of a %s table reads %s, which is %s, and so may be on another node", mydb.Quote(trigger.Name), t.Kind, read, read.Kind),
					"move that work into the service", ""))
			case read.Sharded() && !read.Unconfined && !r.Keyed:
				problems = append(problems, Unmovable(
					fmt.Sprintf("trigger %s reads %s with no regard to its key, and so sees whichever keys share the node", mydb.Quote(trigger.Name), read),
					fmt.Sprintf("have each such query compare %s with the row's own key, also in the routines and views that it uses", mydb.Quote(read.KeyName)), ""))
			default:
				continue
			}
			named = append(named, read)
		}
	}
	return problems
}

// readFinder returns a function for what a body reads. That follows the programs only if the catalog has them.
func (c *Catalog) readFinder() func(body string) []sqlreads.Read {
	prepared := sync.OnceValues(func() (sqlreads.Schema, map[string][]sqlreads.Code) { // most databases have no trigger of their own
		programs := map[string][]sqlreads.Code{}
		for _, p := range c.Programs {
			if name := strings.ToLower(p.Name); p.Kind != "EVENT" {
				programs[name] = append(programs[name], sqltext.Code(p.Body))
			}
		}
		return sqlreads.NewSchema(c.Generic()), programs
	})
	return func(body string) (reads []sqlreads.Read) {
		schema, programs := prepared()
		for _, code := range sqltext.Code(body).Reach(programs) {
			reads = append(reads, schema.Reads(code)...)
		}
		return reads
	}
}

func (c *Catalog) anyCase(name string) *Table {
	return mydb.First(c.Tables, func(t *Table) bool { return strings.EqualFold(t.Name, name) })
}
