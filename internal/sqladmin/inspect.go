package sqladmin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// Inspect reports all that is wrong with a database, or in the way of a plan. With
// planned tables, it tells what would be if [Setup] were given them.
func Inspect(ctx context.Context, e Engine, db Database, in migrate.Inspection, planned []shardsql.Table) (migrate.Findings, error) {
	var own *Survey
	var problems []migrate.Problem
	err := db.Read(ctx, planned, func(s Snapshot) error {
		own = s.Survey()
		var misplaced []migrate.Problem
		var err error
		if in.Thorough {
			if misplaced, err = findMisplaced(ctx, s, in, len(planned) > 0); err != nil {
				return err
			}
		}
		particular, err := s.Problems(ctx, in)
		if !in.Glance {
			problems = slices.Concat(own.Refused, own.Schema.Problems(), idProblems(own, in))
		}
		problems = slices.Concat(problems, particular, own.Ledger.problems(), misplaced)
		return err
	})
	if err != nil {
		return migrate.Findings{}, err
	}
	if len(planned) == 0 {
		unclaimed, err := claimProblems(ctx, e, db, own, in)
		if err != nil {
			return migrate.Findings{}, err
		}
		problems = append(problems, unclaimed...)
	}
	problems = append(problems, findCollisions(ctx, e, db, own.Schema, in)...)
	seen := map[string]bool{}
	problems = slices.DeleteFunc(problems, func(p migrate.Problem) bool {
		repeated := seen[p.Detail]
		seen[p.Detail] = true
		return repeated
	})
	return migrate.Findings{Problems: problems, Shared: own.shared()}, nil
}

// shared returns a digest of each thing that must be equal on all nodes.
func (s *Survey) shared() map[string]string {
	shared := s.Schema.Definitions()
	maps.Copy(shared, s.Shared)
	for name, digest := range s.Reference {
		shared["reference table "+name] = digest
	}
	shared["strict mode"] = fmt.Sprint(s.Strict)
	return shared
}

// findMisplaced reads every row's key. Before setup there are no fences.
func findMisplaced(ctx context.Context, s Snapshot, in migrate.Inspection, beforeSetup bool) ([]migrate.Problem, error) {
	var fences map[int]migrate.State
	var err error
	if !beforeSetup {
		if fences, err = s.Fences(ctx); err != nil {
			return nil, err
		}
	}
	owned := map[int]bool{}
	for _, slot := range in.Owned {
		owned[slot] = true
	}
	// A slot may have arrived since the caller looked.
	place := Placement{in.Keyspace, func(slot int) bool {
		return owned[slot] || fences[slot] != migrate.Unfenced && fences[slot] != migrate.Gone
	}}
	if scheme := s.Survey().Scheme; in.Keyspace != nil && scheme != in.Keyspace.Scheme() && migrate.RelatedSchemes(scheme, in.Keyspace.Scheme()) {
		place.Keyspace = nil // a cut has begun since, and is changing the slots
	}
	var found Misplaced
	err = s.CountKeys(ctx, func(rows KeyCount) {
		slot, f := place.judge(rows)
		if f == elsewhere && fences[slot] == migrate.Gone {
			f = unpurged
		}
		found.add(rows, slot, f)
	})
	return found.Problems(), err
}

// findCollisions looks for unique values that would arrive twice, or are here already.
// A move would notice them too, so running out of its share of the time is only a warning.
func findCollisions(ctx context.Context, e Engine, own Database, schema sqlschema.Database, in migrate.Inspection) []migrate.Problem {
	if len(in.Arriving) == 0 {
		return nil
	}
	sources, leaving := in.Arriving, map[int]bool{}
	for _, d := range in.Leaving {
		for _, slot := range d.Slots {
			leaving[slot] = true
		}
	}
	if staying := slices.DeleteFunc(slices.Clone(in.Owned), func(slot int) bool { return leaving[slot] }); len(staying) > 0 {
		sources = append(slices.Clip(sources), migrate.Departure{Slots: staying})
	}
	if deadline, limited := ctx.Deadline(); limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/4)
		defer cancel()
	}
	problems, err := schema.Collisions(sources, func(from migrate.Departure, t sqlschema.Table, index sqlschema.Index, limit int, yield func(identity, shown string)) error {
		source, ok := own, true
		if from.Node != "" {
			source, ok = e.DatabaseOf(from.Store)
		}
		if !ok {
			return nil
		}
		return source.UniqueValues(ctx, t.Quoted, index.Name, migrate.Scope{Keyspace: in.Keyspace, Slots: from.Slots}, limit, yield)
	})
	if err != nil {
		p := sqlschema.Problem(migrate.KindCollision, "the rows that are to arrive could not be compared: "+err.Error(), "a move that meets a value twice will abort")
		p.Warning = true
		problems = append(problems, p)
	}
	return problems
}
