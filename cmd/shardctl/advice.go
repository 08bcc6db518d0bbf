package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/internal/secret"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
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

// adviceByError is in order of precedence, since one error may wrap several of them.
var adviceByError = []struct {
	err  error
	next string
}{
	{topology.ErrNotFound, "Check --topology and --cluster. If the topology is lost, run shardctl rebuild. To begin a cluster there, run shardctl init."},
	{shardsql.ErrBackup, "Nothing was changed. Check the folder, the addresses and --topology."},
	{exec.ErrNotFound, "Install it, or put its folder on the PATH."},
	{migrate.ErrOldPlan, "Nothing was changed. shardctl rollback --earlier --dry-run shows what undoing that plan would move."},
	{migrate.ErrNoPlan, "Run shardctl recover to end any move, and then the command that began it."},
	{migrate.ErrBusy, "Follow it with shardctl status --watch, or end it with shardctl abort."},
	{migrate.ErrStopped, "Someone ran shardctl abort."},
	{migrate.ErrAborted, "Someone else is moving or recovering: see shardctl status."},
	{migrate.ErrNeedsUpgrade, "Nothing was changed. shardctl upgrade --dry-run shows what it would do."},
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

func knownAdvice(err error) string {
	if advised := new(advisedError); errors.As(err, advised) {
		return advised.next
	}
	for _, r := range adviceByError {
		if errors.Is(err, r.err) {
			return r.next
		}
	}
	return ""
}

func advice(err error) string {
	if next := knownAdvice(err); next != "" {
		return next
	}
	return "Mend that, and run the command again. shardctl check lists all that is wrong."
}

// shellWords returns the command or flag for each of the library's remedies.
// node is the one that they are for, or "" if that is not known.
func shellWords(node string) migrate.Wording {
	node = name(cmp.Or(node, "ID"))
	return migrate.Wording{
		migrate.RemedySetup:          "run shardctl init or declare",
		migrate.RemedyInit:           "run shardctl init",
		migrate.RemedyAdopt:          "run shardctl adopt",
		migrate.RemedyClaim:          "run shardctl adopt",
		migrate.RemedyUpgrade:        "run shardctl upgrade",
		migrate.RemedyInterleaveIDs:  "run shardctl adopt",
		migrate.RemedyCopyReference:  "shardctl exec finishes a schema change, and shardctl copy-reference ID copies reference rows",
		migrate.RemedyCheck:          "run shardctl check",
		migrate.RemedyRecover:        "run shardctl recover",
		migrate.RemedyStop:           "run shardctl abort",
		migrate.RemedyResume:         "shardctl resume goes on, and shardctl recover frees its slots at once",
		migrate.RemedyReaddress:      "if it has a new address, run shardctl readdress " + node + "=ADDR",
		migrate.RemedyWriteOff:       "run shardctl write-off " + node,
		migrate.RemedyRebuild:        "run shardctl rebuild",
		migrate.RemedyMigrate:        "run shardctl exec or shardctl each again, or shardctl give-up NAME",
		migrate.RemedySkipDurability: "give --skip-durability-check",
		migrate.RemedyStandbys:       "give --standbys",
		migrate.RemedySkipACL:        "give --skip-acl-check",
		migrate.RemedyDistinct:       "give --unique or --distinct TABLE.NAME to shardctl init or declare",
		migrate.RemedyUnconfined:     "give --unconfined TABLE to shardctl init or declare",
		migrate.RemedyOrdered:        "give --key-type",
		migrate.RemedyTableSchema:    "write SCHEMA.TABLE",
		migrate.RemedyCallTimeout:    "raise --call-timeout",
		migrate.RemedyFreezeTimeout:  "raise --freeze-timeout",
		migrate.RemedyMaxLag:         "raise --max-backlog or --freeze-timeout",
	}
}

// explain returns an error's message as the shell shows it.
func explain(err error) string { return secret.Redact(shellWords("").Explain(err)) }
