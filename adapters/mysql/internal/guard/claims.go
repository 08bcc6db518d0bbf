package guard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlclaim"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A claim's Witness is a condition by which the index finds its value. It is never stored: a
// rival has an equal value, and so its own will do.

type claimedIndex struct {
	catalog.Claimed
	table *table
}

func (n *Node) claimed(match func(claimedIndex) bool) *claimedIndex {
	for i, t := range n.tables {
		for _, c := range t.claimed {
			if index := (claimedIndex{c, &n.tables[i]}); c.ID != "" && match(index) {
				return &index
			}
		}
	}
	return nil
}

func (n *Node) claimedBy(label string) *claimedIndex {
	return n.claimed(func(c claimedIndex) bool { return c.ID == catalog.IDOf(label) })
}

// Take does the work of [sqldriver.Claims]'s method.
func (s *Session) Take(ctx context.Context, a sqldriver.Admission, claims []sqlclaim.Claim) (others []sqlclaim.Claim, _ error) {
	// Rivals lock their claims in one order.
	order := func(a, b sqlclaim.Claim) int {
		return cmp.Or(cmp.Compare(catalog.IDOf(a.Index), catalog.IDOf(b.Index)), cmp.Compare(a.Digest, b.Digest))
	}
	claims = slices.Clone(claims)
	slices.Reverse(claims) // of those for one value, the last counts
	slices.SortStableFunc(claims, order)
	claims = slices.CompactFunc(claims, func(a, b sqlclaim.Claim) bool { return order(a, b) == 0 })
	for page := range slices.Chunk(claims, mydb.PageSize) {
		wanted := mydb.JoinEach(page, ",", func(c sqlclaim.Claim) string {
			return fmt.Sprintf(`[%q,%q,"%x",%d]`, catalog.IDOf(c.Index), c.Digest, c.Key, c.Version)
		})
		rows, err := s.onGlobal(ctx, a, func() (string, error) {
			return fmt.Sprintf("sharding_take(%d,%s)", a.Slot, mydb.TextLiteral("["+wanted+"]")), nil
		})
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			fields := strings.Split(row, ",")
			other := sqlclaim.Claim{Index: fields[0], Digest: fields[1], Key: unhex(fields[2])}
			other.Version, _ = strconv.ParseInt(fields[3], 10, 64)
			own, _ := slices.BinarySearchFunc(page, other, order)
			other.Index, other.Witness = page[own].Index, page[own].Witness
			others = append(others, other)
		}
	}
	return others, nil
}

// Holds does the work of [sqldriver.Claims]'s method. It looks for the row among what
// is yet to be committed, and then among what has been. If the two disagree, it is pending.
// With no Keyspace it checks no fence.
func (s *Session) Holds(ctx context.Context, a sqldriver.Admission, claim sqlclaim.Claim) (sqlclaim.Holding, error) {
	index, err := declared(ctx, s, func(n *Node) *claimedIndex { return n.claimedBy(claim.Index) })
	if err != nil {
		return 0, err
	} else if index == nil {
		return 0, migrate.RemedyMigrate.Errorf("%w: an index that is unique across nodes is not alike on all of them", sqlschema.ErrSchema)
	}
	query := fmt.Sprintf(`SELECT concat_ws(',', EXISTS (SELECT 1 FROM %[1]s%[2]s WHERE %[3]s AND %[4]s AND CAST(%[5]s AS BINARY) = X'%[6]x'),
		EXISTS (SELECT 1 FROM %[1]ssharding_fences WHERE slot = %[7]d AND state IN (2, 3, 4)) AND NOT %[8]s, scheme) FROM %[1]ssharding_store LIMIT 1`,
		s.Node.prefix, index.table.From, index.table.Among([]string{claim.Key}), cmp.Or(claim.Witness, "true"), index.Digest, claim.Digest, a.Slot, "("+mydb.IsReadOnly+")")
	sightings := 0
	for _, level := range []string{"UNCOMMITTED", "COMMITTED"} {
		s.Open = true // until the level has been used
		err := s.Run(ctx, "SET TRANSACTION ISOLATION LEVEL READ "+level)
		var answer string
		if err == nil {
			answer, err = text(ctx, s.Conn, query)
		}
		if err != nil {
			return 0, mydb.Wrap(err)
		}
		s.Open = false
		switch fields := strings.SplitN(answer+",", ",", 3); {
		case a.Keyspace != nil && fields[1] != "1":
			return 0, fmt.Errorf("%w: slot %d is not here", migrate.ErrFenced, a.Slot)
		case a.Keyspace != nil && fields[2] != a.Keyspace.Scheme()+",":
			return 0, sqlschema.OtherScheme(strings.TrimSuffix(fields[2], ","), a.Keyspace.Scheme())
		case fields[0] == "1":
			sightings++
		}
	}
	return [...]sqlclaim.Holding{sqlclaim.Free, sqlclaim.Pending, sqlclaim.Held}[sightings], nil
}

// Find does the work of [sqldriver.Claims]'s method. digestOf runs a query that takes the value.
func (s *Session) Find(ctx context.Context, a sqldriver.Admission, name string, digestOf func(query string) (string, error)) (found sqldriver.Found, _ error) {
	keys, err := s.onGlobal(ctx, a, func() (string, error) {
		index, err := declared(ctx, s, func(n *Node) *claimedIndex {
			return n.claimed(func(c claimedIndex) bool {
				rest, ok := strings.CutPrefix(name, c.table.name+".")
				return ok && (rest == c.Index || strings.EqualFold(mydb.Quote(rest), c.Value))
			})
		})
		switch {
		case err != nil:
			return "", err
		case index == nil:
			return "", fmt.Errorf("%w column: %q is not TABLE.COLUMN of an index that is declared unique", migrate.ErrInvalid, name)
		case index.Value == "":
			return "", fmt.Errorf("%w column: index %q has several, so one value cannot find a row", migrate.ErrInvalid, name)
		}
		t, digest := index.table, ""
		found.Query = fmt.Sprintf("SELECT %s FROM %s WHERE %s = %s", t.Form.Expression(mydb.Quote(t.Name)), t.From, index.Value, cmp.Or(index.Argument, "?"))
		if found.Partial = index.Argument == ""; !found.Partial {
			digest, err = digestOf(fmt.Sprintf("SELECT %s FROM (SELECT %s AS %s) sought LIMIT 1", index.Digest, index.Argument, index.Value))
		}
		return fmt.Sprintf("sharding_find(X'%x',X'%x')", index.ID, digest), err
	})
	found.Key, found.Partial = strings.Join(keys, ""), found.Partial || len(keys) == 0
	return found, err
}
