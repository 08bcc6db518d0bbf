package sqladmin

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A Ledger is the migrations that a database has recorded.
type Ledger struct {
	Entries []LedgerEntry // by name
	// Complete says that the database has been a node, or was prepared as one. It has then
	// had no other migration, whereas one that was made by hand may have had any.
	Complete bool
}

// A LedgerEntry is one migration.
type LedgerEntry struct {
	Name     string
	Finished bool // on every node
}

func (l Ledger) problems() (problems []migrate.Problem) {
	for _, m := range l.Entries {
		if !m.Finished {
			problems = append(problems, sqlschema.Problem(migrate.KindDiverged,
				fmt.Sprintf("migration %q has not reached every node, so rows that moved could miss it or get it twice", m.Name),
				"finish it, or give it up").With(migrate.RemedyMigrate))
		}
	}
	return problems
}

func (l Ledger) unfinished(name string) bool {
	return slices.ContainsFunc(l.Entries, func(m LedgerEntry) bool { return m.Name == name && !m.Finished })
}

// Missed returns a migration that the cluster finished while the database was outside it, or "".
func (l Ledger) Missed(cluster Ledger) string {
	known := map[string]bool{}
	for _, m := range l.Entries {
		known[m.Name] = true
	}
	for _, m := range cluster.Entries {
		if l.Complete && m.Finished && !known[m.Name] {
			return m.Name
		}
	}
	return ""
}
