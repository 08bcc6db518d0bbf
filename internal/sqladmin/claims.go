package sqladmin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sharding/sharding/internal/sqlclaim"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A ClaimKeeper is a database's part in keeping values unique across nodes. It checks no
// fence and marks no change, so no move may run while it is made to write.
type ClaimKeeper interface {
	// Values yields, a page at a time, a claim with no witness for each value that a row has in
	// a claimed index of an adopted table. yield may call the other methods.
	Values(ctx context.Context, yield func([]sqlclaim.Claim) error) error
	// Take leaves a claim as it is if the same key has it, since its witness may be at work.
	sqlclaim.Registry
	// Stored returns those of the claims that any key has, as they are stored.
	Stored(ctx context.Context, claims []sqlclaim.Claim) ([]sqlclaim.Claim, error)
	// ClaimsOf returns those that a key has.
	ClaimsOf(ctx context.Context, key string) ([]sqlclaim.Claim, error)
	// Release deletes a claim if it is still at its version, which must then never come again.
	Release(ctx context.Context, claim sqlclaim.Claim) error
	// MarkClaimed records, among the claims, that the indexes have all of theirs. It empties Survey.Unclaimed.
	MarkClaimed(ctx context.Context) error
}

// A registry is the claims of a cluster in which nothing moves.
type registry struct {
	members []Member
	owner   func(key string) Member
}

func newRegistry(ctx context.Context, mover *migrate.Mover, members []Member) (registry, error) {
	doc, err := mover.Topology(ctx)
	if err != nil {
		return registry{}, err
	}
	table, err := doc.Table()
	byID := map[string]Member{}
	for _, m := range members {
		byID[m.ID] = m
	}
	return registry{members, func(key string) Member { return byID[table.Owner(table.Slot(key))] }}, err
}

func withRegistry(ctx context.Context, e Engine, mover *migrate.Mover, fn func(context.Context, registry) error) error {
	return exclusively(ctx, e, mover, func(ctx context.Context, members []Member) error {
		r, err := newRegistry(ctx, mover, members)
		if err != nil {
			return err
		}
		return fn(ctx, r)
	})
}

func (r registry) Take(ctx context.Context, claims []sqlclaim.Claim) ([]sqlclaim.Claim, error) {
	return r.owner(migrate.GlobalKey).Take(ctx, claims)
}

func (r registry) Holds(ctx context.Context, claim sqlclaim.Claim) (sqlclaim.Holding, error) {
	return r.owner(claim.Key).Holds(ctx, claim)
}

// ClaimUnique claims the values that rows have in the indexes that are declared unique. It fails if two keys have one.
func ClaimUnique(ctx context.Context, e Engine, mover *migrate.Mover) error {
	return withRegistry(ctx, e, mover, func(ctx context.Context, r registry) error { return r.claimAll(ctx) })
}

// claimAll waits for another time if some node would not yet claim what it writes.
func (r registry) claimAll(ctx context.Context) error {
	var first []string
	alike := true
	err := inTurn(r.members, func(node Member) error {
		s, err := survey(ctx, node)
		if err == nil && node.ID == r.members[0].ID {
			first = s.claiming()
		}
		alike = alike && err == nil && slices.Equal(first, s.claiming())
		return err
	})
	if err != nil || !alike || len(first) == 0 {
		return err
	}
	duplicates := findings{}
	for _, node := range r.members {
		err := node.Values(ctx, func(claims []sqlclaim.Claim) error { return r.claim(ctx, claims, duplicates) })
		if err != nil {
			return err
		}
	}
	if len(duplicates) > 0 {
		return sqlschema.Refusal(duplicates.problems("are also another key's", "change or delete one row of each pair, and claim the values again"))
	}
	return r.owner(migrate.GlobalKey).MarkClaimed(ctx)
}

// claiming lists what the database claims as it is written.
func (s *Survey) claiming() (names []string) {
	for _, t := range s.Schema.Tables {
		for _, index := range t.Unique {
			if s.Adopted && !slices.Contains(s.Awaiting, t.Quoted) && slices.ContainsFunc(t.Claimed, index.Is) {
				names = append(names, t.Quoted+" "+index.Name)
			}
		}
	}
	slices.Sort(names)
	return names
}

func (r registry) claim(ctx context.Context, claims []sqlclaim.Claim, duplicates findings) error {
	others, err := r.Take(ctx, claims)
	for i := 0; err == nil && i < len(others); i++ {
		own := claims[slices.IndexFunc(claims, others[i].SameValue)]
		var lost int
		if lost, err = sqlclaim.Acquire(ctx, r, []sqlclaim.Claim{own}, false); err != nil || lost < 0 {
			continue
		}
		var holding sqlclaim.Holding
		if holding, err = r.Holds(ctx, own); holding == sqlclaim.Held { // its row may have gone since it was read
			duplicates.add(own.Index, fmt.Sprintf("%q and %q", own.Key, others[i].Key))
		}
	}
	return err
}

// ReleaseClaims deletes what the claims still say of a key whose rows have been erased.
func ReleaseClaims(ctx context.Context, e Engine, mover *migrate.Mover, key string) error {
	return withRegistry(ctx, e, mover, func(ctx context.Context, r registry) error {
		keeper := r.owner(migrate.GlobalKey)
		claims, err := keeper.ClaimsOf(ctx, key)
		for i := 0; err == nil && i < len(claims); i++ {
			var holding sqlclaim.Holding
			if holding, err = r.Holds(ctx, claims[i]); err == nil && holding == sqlclaim.Free {
				err = keeper.Release(ctx, claims[i])
			}
		}
		return err
	})
}

// claimProblems reports indexes whose values have yet to be claimed, and if in is Thorough, values that lack their claim.
func claimProblems(ctx context.Context, e Engine, db Database, own *Survey, in migrate.Inspection) ([]migrate.Problem, error) {
	if in.Keyspace == nil || len(own.claiming()) == 0 {
		return nil, nil
	}
	owned := map[int]bool{}
	for _, slot := range in.Owned {
		owned[slot] = true
	}
	globalSlot := in.Keyspace.Slot(migrate.GlobalKey)
	if owned[globalSlot] && len(own.Unclaimed) > 0 {
		return []migrate.Problem{sqlschema.Problem(migrate.KindCollision,
			fmt.Sprintf("index %s is not yet unique across nodes, since its values have not all been claimed", own.Unclaimed[0]),
			"claim them").With(migrate.RemedyClaim)}, nil
	}
	keeper, ok := e.DatabaseOf(in.Globals)
	if !in.Thorough || !ok {
		return nil, nil
	}
	unclaimed := findings{}
	err := db.Values(ctx, func(claims []sqlclaim.Claim) error {
		claims = slices.DeleteFunc(claims, func(c sqlclaim.Claim) bool { return !owned[in.Keyspace.Slot(c.Key)] })
		return audit(ctx, db, keeper, claims, unclaimed)
	})
	if err != nil || len(unclaimed) == 0 {
		return nil, err
	}
	if fences, err := in.Globals.Fences(ctx, in.Keyspace); err != nil || !fences[globalSlot].State.Admits() {
		return nil, err // the claims have moved meanwhile
	}
	return unclaimed.problems("have no claim, so another key could take them or has", "claim them"), nil
}

func audit(ctx context.Context, db, keeper Database, claims []sqlclaim.Claim, unclaimed findings) error {
	stored, err := keeper.Stored(ctx, claims)
	has := map[[3]string]bool{}
	for _, c := range stored {
		has[[3]string{c.Index, c.Digest, c.Key}] = true
	}
	for i := 0; err == nil && i < len(claims); i++ {
		if c := claims[i]; !has[[3]string{c.Index, c.Digest, c.Key}] {
			var holding sqlclaim.Holding
			if holding, err = db.Holds(ctx, c); holding == sqlclaim.Held {
				unclaimed.add(c.Index, fmt.Sprintf("%q", c.Key))
			}
		}
	}
	return err
}

// findings count the values at fault in each index.
type findings map[string]finding

type finding struct {
	values  int
	example string // keys that have one
}

func (f findings) add(index, keys string) {
	f[index] = finding{f[index].values + 1, cmp.Or(f[index].example, keys)}
}

func (f findings) problems(fault, cure string) (problems []migrate.Problem) {
	for _, index := range slices.Sorted(maps.Keys(f)) {
		detail := fmt.Sprintf("%d values in index %s %s, such as one of %s", f[index].values, index, fault, f[index].example)
		problems = append(problems, sqlschema.Problem(migrate.KindCollision, detail, cure).With(migrate.RemedyClaim))
	}
	return problems
}
