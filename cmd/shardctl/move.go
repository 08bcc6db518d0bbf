package main

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/secret"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/migrate"
)

func (a *app) registerTuning(cmd *cobra.Command) {
	flags, cfg := cmd.Flags(), &a.tuning
	flags.IntVar(&cfg.Concurrency, "concurrency", 0, "the most moves at once (default 1)")
	flags.IntVar(&cfg.SlotsPerMove, "slots-per-move", 0, "the most slots that are copied and frozen together")
	flags.Float64Var(&cfg.RowsPerSecond, "rows-per-second", 0, "limit copying, verifying and purging")
	flags.Var((*byteRate)(&cfg.BytesPerSecond), "bytes-per-second", "the same limit, as in 50MB")
	flags.Float64Var(&cfg.MaxSlowdown, "max-slowdown", 0, "rest while a node answers this many times as slowly as before; try 1.5")
	flags.DurationVar(&cfg.MaxStandbyLag, "max-standby-lag", 0, "wait while a standby is further behind")
	flags.IntVar(&cfg.MaxLag, "max-backlog", 0, "the most changes left to copy before a freeze (default 256)")
	flags.DurationVar(&cfg.CatchUpTimeout, "catch-up-timeout", 0, "how long a move may try to get there (default 1m plus twice its copy)")
	flags.DurationVar(&cfg.FreezeTimeout, "freeze-timeout", 0, "how long a move may hold up requests (default 2s)")
	flags.DurationVar(&cfg.StandbyTimeout, "standby-timeout", 0, "how long a move waits for standbys (default 30s)")
	flags.DurationVar(&cfg.CallTimeout, "call-timeout", 0, "how long a node may take to answer (default 10s)")
	flags.BoolVar(&cfg.CompareKeys, "compare-keys", false, "verify each copy against a second reading of its source")
}

type moveJSON struct {
	outcome
	Measured  bool               `json:"measured"`
	Transfers []migrate.Transfer `json:"transfers"`
	Nodes     []balanceJSON      `json:"nodes"`
	Problems  []problemJSON      `json:"problems"`
	Sent      migrate.Share      `json:"sent"`
}

type balanceJSON struct {
	ID     string        `json:"id"`
	Before migrate.Share `json:"before"`
	After  migrate.Share `json:"after"`
}

// showOffline prints the plan for a saved layout.
func (a *app) showOffline(plan *sharding.Plan) error {
	a.result = struct {
		outcome
		Fraction float64             `json:"fraction"`
		Layout   sharding.Rebalancer `json:"layout"`
	}{outcome{true}, plan.Fraction(), plan.To}
	if a.json && slices.ContainsFunc(plan.To.Nodes(), func(n sharding.Node) bool { return secret.In(n.Addr) }) {
		a.result = nil
		return then(errors.New("the layout has a password in an address"), "Take it out of the file, or leave out --json.")
	}
	a.say("%s", strings.TrimRight(plan.String(), "\n"))
	a.showChangeOfRule(plan)
	a.say("The saved layout was not changed. With --json, the new one is printed too.")
	return nil
}

// absent returns the nodes that are not among the others.
func absent(nodes, others []sharding.Node) []sharding.Node {
	return slices.DeleteFunc(nodes, func(n sharding.Node) bool { return indexOf(others, n.ID) >= 0 })
}

// carryOut shows a plan, asks, prepares its new nodes and runs it.
func (a *app) carryOut(ctx context.Context, c *cluster, plan *sharding.Plan) error {
	members := c.doc.Layout.Nodes()
	joining, leaving := absent(plan.To.Nodes(), members), absent(slices.Clone(members), plan.To.Nodes())
	if err := requireAddresses(joining); err != nil {
		return err
	}
	preview, err := a.preview(ctx, c, plan, joining)
	if err != nil {
		return err
	}
	result := &moveJSON{outcome: outcome{a.dryRun}, Measured: preview.Measured, Transfers: append([]migrate.Transfer{}, preview.Transfers...)}
	a.result = result
	total := a.showTransfers(preview)
	result.Nodes = a.showBalance(preview)
	a.showChangeOfRule(plan)
	a.suggestTwoSteps(plan, len(preview.Transfers))
	if c.engine.sql != nil && (len(joining) > 0 || slices.ContainsFunc(preview.Problems, sqladmin.MendedByRun)) {
		preview.Problems = slices.DeleteFunc(preview.Problems, sqladmin.MendedByRun)
		if len(joining) > 0 {
			a.say("First %s the schema and the reference rows.", subject(joining, "gets", "get"))
		}
		a.say("Each node will have generated IDs of its own.")
	}
	if result.Problems, err = a.showProblems(preview.Problems); err != nil {
		return err
	}
	return a.ifConfirmed(ctx, "Go ahead?", func() error {
		signal.Ignore(syscall.SIGPIPE) // a reader that goes away must not leave slots frozen
		if result.Sent, err = a.move(ctx, c, plan, total); err == nil && len(leaving) > 0 {
			a.say("Now %s left. Keep the server up until every instance has seen that, and for as long as it holds the topology or local tables.", subject(leaving, "has", "have"))
		}
		return err
	})
}

// subject returns "node a gets" or "nodes a, b get".
func subject(nodes []sharding.Node, singular, plural string) string {
	switch len(nodes) {
	case 1:
		return fmt.Sprintf("node %s %s", name(nodes[0].ID), singular)
	case 2:
		return fmt.Sprintf("nodes %s and %s %s", name(nodes[0].ID), name(nodes[1].ID), plural)
	}
	return fmt.Sprintf("%s %s", count(len(nodes), "node"), plural)
}

// move runs a plan, and returns what it sent.
func (a *app) move(ctx context.Context, c *cluster, plan *sharding.Plan, expected migrate.Share) (migrate.Share, error) {
	display := &display{app: a, expected: expected, start: time.Now()}
	a.tuning.Progress, a.tuning.Events = display.progress, display.event
	mover, err := a.newMover(c.topology, c.engine.open)
	if err != nil {
		return migrate.Share{}, err
	}
	defer context.AfterFunc(ctx, func() {
		fmt.Fprintln(a.stderr, "\nAborting the moves under way. Another Ctrl-C quits at once, and may leave slots frozen until shardctl recover.")
	})()
	if sql := c.engine.sql; sql != nil {
		err = sql.run(ctx, mover, sql.dsn, plan)
	} else {
		err = mover.TryRun(ctx, plan)
	}
	display.clear()
	sent := migrate.Share{Slots: display.latest.Slots, Rows: display.latest.Rows, Bytes: display.latest.Bytes}
	if err != nil {
		return sent, afterFailedRun(ctx, c, plan, err)
	}
	a.say("Done: moved %s in %v, sending %s and %s.", count(sent.Slots, "slot"), time.Since(display.start).Round(time.Millisecond), count(sent.Rows, "row"), size(sent.Bytes))
	return sent, nil
}

// afterFailedRun advises resume only if that would take up this very plan.
func afterFailedRun(ctx context.Context, c *cluster, plan *sharding.Plan, err error) error {
	cure := knownAdvice(err)
	if ctx.Err() != nil {
		cure, err = "", fmt.Errorf("interrupted: %w", err)
	}
	asking, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	next := "Then run the command again."
	switch saved, done, unknown := c.SavedPlan(asking); {
	case errors.Is(err, migrate.ErrBusy):
		return err
	case unknown != nil && !errors.Is(unknown, migrate.ErrNoPlan):
		next = "Once the topology answers, run shardctl status."
	case unknown == nil && !done && saved.To.Fingerprint() == plan.To.Fingerprint():
		next = "What was moved stays moved. Go on with shardctl resume, or go back with shardctl rollback."
	case cure == "":
		next = "Check with shardctl status, and run the command again."
	}
	return then(err, strings.TrimSpace(cure+" "+next))
}
