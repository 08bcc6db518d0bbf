package guard

import (
	"fmt"
	"strconv"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/adapters/postgres/internal/pgkey"
)

// The setting sharding.call tells the policies and triggers what a transaction is. It is one
// setting because each costs a call about a microsecond. Databases rely on these values:
//
//	kFSNNNNNNNNNNkey  a call for a key, whose pgkey.Form is F, in slot N; S is "t" if that is tracking, else "s"
//	                  N starts with "+" if the driver claims what the call writes; F is "g" for a call with no key
//	w                 a statement for all the node's keys, while it has no move
//	f-{...}, f+{...}  a read across shards that hides, or sees only, the keys of a JSON object
//	l                 one that looks each key up in sharding.moving
//	m                 the mover
const (
	callSQL = `current_setting('sharding.call', true)`
	keySQL  = `substr(` + callSQL + `, 14)`
)

// CallSetting returns the value of sharding.call for a key whose slot is simply being served.
func CallSetting(slot int, key string) string { return callSetting(slot, key, 0) }

func callSetting(slot int, key string, traits Traits) string {
	head := [13]byte([]byte("k-s0000000000"))
	head[1] = byte(pgkey.FormOf(key))
	if traits&Keyless != 0 {
		head[1] = 'g'
	}
	if traits&Claiming != 0 {
		head[3] = '+'
	}
	digits := strconv.AppendInt(make([]byte, 0, 10), int64(slot), 10)
	copy(head[len(head)-len(digits):], digits)
	return string(head[:]) + key
}

// KeyedSQL is true in a call for a key, and otherwise false or null.
const KeyedSQL = `starts_with(` + callSQL + `, 'k')`

// More conditions for triggers.
const (
	GuardedSQL       = `left(` + callSQL + `, 1) IN ('k', 'w')`
	ServingGlobalSQL = `starts_with(` + callSQL + `, 'kgs')`
	NotMoverSQL      = callSQL + ` IS DISTINCT FROM 'm'`
)

// KeyPolicy is the name of the policy that confines a table.
const KeyPolicy = "sharding_key"

// Policy returns the condition under which a transaction may see a row. For a call's
// stand-in, the planner reduces it to a comparison that an index can serve.
func Policy(column pgkey.Column, hashTags bool) string {
	key, text := keySQL, column.Text("")
	if hashTags {
		key = `sharding.tag(` + key + `)`
	}
	own := column.Is(key, func(form pgkey.Form) string { return fmt.Sprintf(`starts_with(%s, 'k%c')`, callSQL, form) })
	if hashTags { // the form is that of the whole key, which says nothing of its tag
		own = fmt.Sprintf(`CASE WHEN strpos(%[1]s, '{') = 0 THEN %[1]s ELSE sharding.tag(%[1]s) END = (SELECT %[2]s)`, text, key)
	}
	return fmt.Sprintf(`sharding.require_key() AND CASE WHEN sharding.standing_in() THEN %[1]s ELSE CASE (SELECT ascii(%[2]s))
		WHEN ascii('k') THEN %[1]s
		WHEN ascii('f') THEN ((SELECT substr(%[2]s, 3)::jsonb) ? %[3]s) = (SELECT starts_with(%[2]s, 'f+'))
		WHEN ascii('l') THEN NOT sharding.hidden(%[3]s)
		ELSE true END END`, own, callSQL, text)
}

// GlobalPolicy is [Policy] for a global table. Its second half is for a plan that a function with its own search path has kept.
func GlobalPolicy(table string) string {
	return fmt.Sprintf(`sharding.refuse_key(%[1]s, NULL) AND (SELECT sharding.refuse_key(%[1]s, %[2]s))`, pgdb.Literal(table), callSQL)
}

// StandIns returns the roles that a role which passes by row security takes: one for calls, and one for reads across shards.
func StandIns(principal string) (call, read string) {
	return "sharding_call_" + principal, "sharding_read_" + principal
}

// TakeStandIn returns a statement that has the transaction take one of them.
func TakeStandIn(role string) string { return `SELECT sharding.stand_in(` + pgdb.Literal(role) + `)` }
