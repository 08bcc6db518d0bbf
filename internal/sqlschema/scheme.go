package sqlschema

import (
	"fmt"
	"strings"

	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate"
)

// This is the only SQL code that looks inside a scheme. [migrate.Keyspace] says what one holds.

// Tagged reports whether only a key's hash tag decides its slot.
func Tagged(space migrate.Keyspace) bool { return strings.Contains(space.Scheme(), "+tags/") }

// Ranged reports whether keys are placed by their order. The keyspace may be nil.
func Ranged(space migrate.Keyspace) bool {
	return space != nil && strings.HasPrefix(space.Scheme(), "ranges")
}

// CheckCut fails unless a database with the known scheme, which is empty before its first
// fence, may take the cut's. One that has no slots may have missed earlier cuts.
func CheckCut(known string, cut migrate.Cut) error {
	to := cut.To.Scheme()
	behind := known == "" || migrate.RelatedSchemes(known, to) && keyspace.CutEpoch(known) < keyspace.CutEpoch(to)
	if known != cut.From.Scheme() && (len(cut.Old) > 0 || !behind) {
		return fmt.Errorf("%w: the database has scheme %q, not %q", migrate.ErrFenced, known, cut.From.Scheme())
	}
	return nil
}

// OtherScheme is the error of a database whose scheme is not the caller's. If a cut
// is all that lies between the two, the caller need only look at the topology again.
func OtherScheme(known, given string) error {
	sentinel := migrate.ErrScheme
	if migrate.RelatedSchemes(known, given) {
		sentinel = migrate.ErrFenced
	}
	return fmt.Errorf("%w: the database has scheme %s, not %s", sentinel, known, given)
}
