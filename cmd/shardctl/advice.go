package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

var errProblems = errors.New("something needs a person")

// A usageError is a fault in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// An advisedError says what to do next.
type advisedError struct {
	error
	next string
}

func (e advisedError) Unwrap() error { return e.error }

// then adds advice to err, unless it is nil.
func then(err error, next string) error {
	if err == nil {
		return nil
	}
	return advisedError{err, next}
}

const durabilityAdvice = "Correct the server's settings. If only durability is at fault and the data can be lost, give --skip-durability-check."

// remedies is in order of precedence, since one error may wrap several of them.
var remedies = []struct {
	err  error
	next string
}{
	{topology.ErrNotFound, "Check --topology and --cluster. To begin a cluster there, run shardctl init."},
	{migrate.ErrNoPlan, "Run shardctl recover to end any move, and then the command that began it."},
	{migrate.ErrBusy, "Follow it with shardctl status --watch, or end it with shardctl abort."},
	{migrate.ErrStopped, "Someone ran shardctl abort."},
	{migrate.ErrAborted, "Someone else is moving or recovering: see shardctl status."},
	{migrate.ErrNeedsUpgrade, "Once every instance of the service runs this release, run shardctl upgrade."},
	{migrate.ErrStalePlan, "The layout has changed meanwhile. See shardctl status, and plan again."},
	{migrate.ErrLagging, "Choose a quieter hour, lower --slots-per-move, or raise --max-backlog and accept a longer freeze."},
	{migrate.ErrFreezeTimeout, "End the transaction that was in the way, or raise --freeze-timeout."},
	{migrate.ErrStandby, "Let the standby catch up, or raise --standby-timeout."},
	{migrate.ErrSchemaChanged, "Finish the schema change on every node; shardctl verify compares them."},
	{migrate.ErrMismatch, "Look for triggers, eviction, or a writer that bypasses the library."},
	{postgres.ErrSettings, durabilityAdvice},
	{mysql.ErrSettings, durabilityAdvice},
	{redis.ErrSettings, durabilityAdvice},
	{migrate.ErrUnreachable, "Start the node, or check its address and --dsn. After a failover, run shardctl readdress."},
	{migrate.ErrUnprepared, "shardctl status, or else shardctl check, lists each problem with its cure."},
	{sharding.ErrPinned, "First move the key with shardctl isolate, or return it with shardctl rejoin."},
	{sharding.ErrUnknownNode, "shardctl status lists the nodes, and shardctl members a group's members."},
	{context.Canceled, "It was interrupted, and can be run again."},
}

func remedy(err error) string {
	if advised := new(advisedError); errors.As(err, advised) {
		return advised.next
	}
	for _, r := range remedies {
		if errors.Is(err, r.err) {
			return r.next
		}
	}
	return ""
}

func advice(err error) string {
	if next := remedy(err); next != "" {
		return next
	}
	return "Mend that, and run the command again. shardctl check lists all that is wrong."
}

// shellNames has the command or flag for each Go name that the library's messages
// mention. A test reads those messages, and fails if one is missing here.
var shellNames = map[string]string{
	"Adopt":               "shardctl adopt",
	"Check":               "shardctl check",
	"CopyReference":       "shardctl copy-reference",
	"Init":                "shardctl init",
	"InterleaveIDs":       "shardctl add",
	"Recover":             "shardctl recover",
	"Setup":               "shardctl init or declare",
	"Upgrade":             "shardctl upgrade",
	"CallTimeout":         "--call-timeout",
	"MaxSlowdown":         "--max-slowdown",
	"FreezeTimeout":       "--freeze-timeout",
	"MaxLag":              "--max-backlog",
	"Ordered":             "--key-type",
	"SkipDurabilityCheck": "--skip-durability-check",
	"SlotsPerMove":        "--slots-per-move",
	"StandbyDSNs":         "--standbys",
	"StandbyTimeout":      "--standby-timeout",
	"Table.Schema":        "front, as in SCHEMA.TABLE",
}

// A mention is a Go name, perhaps with its type and a verb before it. What is in
// quotes is a user's own name, and is matched only to be passed over.
var mention = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|` + "`[^`]*`|" + `\b(call |set )?((?:(?:Store|Mover|Config|Table)\.)?([A-Z]\w+))`)

// inShell rewords a message that was written for Go callers.
func inShell(text string) string {
	return mention.ReplaceAllStringFunc(text, func(found string) string {
		parts := mention.FindStringSubmatch(found)
		if shell := cmp.Or(shellNames[parts[2]], shellNames[parts[3]]); shell != "" {
			return map[string]string{"call ": "run ", "set ": "give "}[parts[1]] + shell
		}
		return found
	})
}

// commandsFor names the commands behind a problem's cure, which the library words for any caller.
func commandsFor(p migrate.Problem) string {
	node := name(p.Node)
	switch {
	case errors.Is(p.Err, postgres.ErrSettings), errors.Is(p.Err, mysql.ErrSettings), errors.Is(p.Err, redis.ErrSettings):
		return ""
	case p.Kind == migrate.KindUnreachable && len(p.Slots) == 0: // it may be no member yet
		return ""
	case p.Kind == migrate.KindUnreachable, p.Kind == migrate.KindForeign:
		return fmt.Sprintf("If it has a new address: shardctl readdress %s=ADDR", node)
	case p.Kind == migrate.KindEmptied, p.Kind == migrate.KindRewound, p.Kind == migrate.KindNoOwner, p.Kind == migrate.KindTwoOwners:
		return fmt.Sprintf("If its data cannot be brought back: shardctl write-off %s", node)
	case p.Kind == migrate.KindStuck:
		return "To free its slots at once: shardctl recover. To go on: shardctl resume"
	case p.Kind == migrate.KindDiverged:
		return "To finish a schema change: shardctl exec. To copy reference rows from a node that is right: shardctl copy-reference ID"
	}
	return ""
}
