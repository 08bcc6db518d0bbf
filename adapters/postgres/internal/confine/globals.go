package confine

import (
	"fmt"
	"hash/crc32"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
)

// globalTriggers returns the row triggers of a global table.
func globalTriggers() map[string]trigger {
	const watch = `FOR EACH ROW WHEN (` + guard.KeyedSQL + ` AND NOT ` + guard.ServingGlobalSQL + `) EXECUTE FUNCTION sharding.watch_global()`
	return map[string]trigger{
		"sharding_row":    {events: `AFTER INSERT OR UPDATE`, action: watch},
		"sharding_delete": {events: `AFTER DELETE`, action: watch},
	}
}

const claimTrigger = "sharding_claim"

// claiming returns the trigger that notes a table's claimed values, if it has any, and its
// argument, which tells whether one that is in place is for the same columns.
func claiming(r *catalog.Relation) (_ trigger, argument string) {
	columns := r.ClaimedColumns()
	if len(columns) == 0 || !r.Adopted {
		return trigger{}, ""
	}
	events := `AFTER INSERT OR UPDATE`
	if !r.Rewrites && !r.HashTags { // otherwise a value, or its key, can change without being named
		events += ` OF ` + pgdb.QuoteAll(columns)
	}
	argument = fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(events)))
	return trigger{events: events, action: `FOR EACH ROW WHEN (` + guard.NotMoverSQL + `) EXECUTE FUNCTION sharding.note_values('` + argument + `')`}, argument
}
