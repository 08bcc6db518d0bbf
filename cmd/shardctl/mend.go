package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

func (a *app) resumeCommand() *cobra.Command {
	cmd := command("resume", `Finish the last plan, from any machine

Limits such as --bytes-per-second are not saved with a plan, so give them again.`, cobra.NoArgs, a.onCluster(func(ctx context.Context, c *cluster, _ []string) error {
		plan, done, err := c.SavedPlan(ctx)
		switch {
		case err != nil:
			return err
		case done:
			a.result = moveJSON{outcome: outcome{a.dryRun}, Transfers: []migrate.Transfer{}, Nodes: []balanceJSON{}, Problems: []problemJSON{}}
			a.say("The last plan is finished.")
			return nil
		}
		return a.carryOut(ctx, c, plan)
	}))
	a.registerTuning(cmd)
	return cmd
}

func (a *app) rollbackCommand() *cobra.Command {
	var earlier bool
	cmd := command("rollback [ID=ADDR...]", `Go back to where the last plan began, however far it got

Keys move back live, with what was written meanwhile. That is itself a plan: resume
finishes it, and a second rollback undoes it. Name any node that left, and has had
a new address since.`, cobra.ArbitraryArgs, a.onCluster(func(ctx context.Context, c *cluster, args []string) error {
		plan, err := c.ReversePlan(ctx)
		if errors.Is(err, migrate.ErrOldPlan) && earlier {
			plan, _, err = c.SavedPlan(ctx)
			if err == nil {
				plan.To = plan.From
			}
		}
		if err != nil {
			return err
		}
		to, err := withReturning(plan.To, c.doc.Layout.Nodes(), args)
		if err == nil {
			plan, err = sharding.Diff(c.doc.Layout, to)
		}
		if err != nil {
			return refused(err)
		}
		return a.carryOut(ctx, c, plan)
	}))
	cmd.Flags().BoolVar(&earlier, "earlier", false, "undo a plan that finished over an hour ago, or before a later command failed")
	a.registerTuning(cmd)
	return cmd
}

// withReturning gives new addresses to nodes that are in the layout, and no longer members.
func withReturning(layout sharding.Rebalancer, members []sharding.Node, args []string) (sharding.Rebalancer, error) {
	nodes, err := parseNodes(args, members)
	if err == nil {
		err = requireAddresses(nodes)
	}
	doc := topology.Document{Layout: layout}
	for i := 0; err == nil && i < len(nodes); i++ {
		doc, err = doc.Readdress(nodes[i].ID, nodes[i].Addr)
	}
	return doc.Layout, err
}

func (a *app) showUnderWay(c *cluster) {
	for _, move := range c.doc.Moves {
		a.say("Move %d, of %s from %s to %s, is %s.", move.Epoch, count(len(move.Slots), "slot"), name(move.From), name(move.To), move.Phase)
	}
}

func (a *app) abortCommand() *cobra.Command {
	var forget bool
	cmd := command("abort", `Stop the mover, wherever it runs, and undo the moves that it was copying

What it had finished stays moved. The plan is kept for resume and rollback. If the
mover is dead and requests are waiting, recover is quicker.`, cobra.NoArgs, a.onCluster(func(ctx context.Context, c *cluster, _ []string) error {
		a.showUnderWay(c)
		return a.unlessDry(func() error {
			if err := c.Stop(ctx); err != nil {
				return err
			}
			if forget {
				return a.finish(forgetPlan(ctx, c), "No move is under way, and no plan is left.")
			}
			a.say("No move is under way.")
			if _, done, err := c.SavedPlan(ctx); err == nil && !done {
				a.say("The plan is unfinished: run shardctl resume, shardctl rollback or shardctl abort --forget.")
			}
			return nil
		})
	}))
	cmd.Flags().BoolVar(&forget, "forget", false, "also give up the plan, and keep the layout as it is")
	return cmd
}

// forgetPlan replaces the saved plan with one that changes nothing.
func forgetPlan(ctx context.Context, c *cluster) error {
	doc, err := load(ctx, c.topology)
	if err != nil {
		return err
	}
	return c.TryRun(ctx, &sharding.Plan{From: doc.Layout, To: doc.Layout})
}

func (a *app) recoverCommand() *cobra.Command {
	return command("recover", `Free frozen slots now, by ending every move under way

Those being copied are undone, and the rest finished. It is safe at any time; a mover
that is still alive fails, and can be resumed. To stop one in good order, use abort.`, cobra.NoArgs, a.onCluster(func(ctx context.Context, c *cluster, _ []string) error {
		a.showUnderWay(c)
		return a.unlessDry(func() error { return a.finish(c.Recover(ctx), "No move is under way.") })
	}))
}

func (a *app) superviseCommand() *cobra.Command {
	var interval time.Duration
	cmd := command("supervise", `Keep running, and free any slots that a dead mover leaves frozen

It leaves a live mover alone. Any number may run.`, cobra.NoArgs, func(ctx context.Context, _ []string) error {
		if interval <= 0 {
			return usagef("--interval must be positive")
		}
		log := func(text string) { fmt.Fprintln(a.stderr, time.Now().Format(time.RFC3339), printable(text)) }
		a.tuning.Events = func(e migrate.Event) {
			if e.Step == migrate.StepRecovered && e.Err == nil {
				log(fmt.Sprintf("ended move %d, from %s to %s; shardctl resume finishes the plan", e.Epoch, name(e.From), name(e.To)))
			}
		}
		c, err := a.existing(ctx)
		if err != nil {
			return err
		}
		return a.unlessDry(func() error {
			log(fmt.Sprintf("looking for stuck moves every %v", interval))
			if err := c.Supervise(ctx, interval, func(err error) { log(explain(err)) }); ctx.Err() == nil {
				return err
			}
			return nil
		})
	})
	cmd.Flags().DurationVar(&interval, "interval", 5*time.Second, "how often to look; keep it above any mover's --freeze-timeout")
	return cmd
}

// problemsOf returns what is wrong with one node's fences.
func problemsOf(ctx context.Context, mover *migrate.Mover, id string) ([]migrate.Problem, error) {
	status, err := mover.Status(ctx)
	return slices.DeleteFunc(status.Problems, func(p migrate.Problem) bool {
		return p.Node != id || p.Kind == migrate.KindStuck || p.Kind == migrate.KindDiverged || p.Kind.OnlyStopsMoves()
	}), err
}

func (a *app) writeOffCommand() *cobra.Command {
	return command("write-off ID", `Accept that a node has lost data for good, and put it back in service

It serves its slots with whatever rows it has, and deletes those of other nodes' slots.
It must answer; an empty database is given the schema.`, cobra.ExactArgs(1), a.onCluster(func(ctx context.Context, c *cluster, args []string) error {
		node, err := findNode(c.doc.Layout.Nodes(), args[0])
		if err != nil {
			return err
		}
		problems, err := problemsOf(ctx, c.Mover, node.ID)
		if err != nil {
			return err
		}
		has := func(kinds ...migrate.ProblemKind) bool {
			return slices.ContainsFunc(problems, func(p migrate.Problem) bool { return slices.Contains(kinds, p.Kind) })
		}
		if err := a.showObstacles(problems, func(migrate.Problem) bool { return !has(migrate.KindUnreachable, migrate.KindForeign) }); err != nil {
			return then(err, "It must answer, and be this cluster's. If the server is gone, first point it at an empty database with shardctl readdress --force.")
		}
		a.say("Node %s will serve its slots with the rows that it has now, and delete those of other nodes' slots.", name(node.ID))
		return a.ifConfirmed(ctx, "Accept the loss?", func() error {
			if sql := c.engine.sql; sql != nil && has(migrate.KindEmptied, migrate.KindUnready) {
				if err := sql.prepareNodes(ctx, c.Mover, sql.dsn, node); err != nil {
					return err
				}
			}
			return a.finish(c.WriteOff(ctx, node.ID), "Node %s is back in service. Run shardctl verify.", name(node.ID))
		})
	}))
}

// An editedTopology is a topology as it would be after an edit. It hides the store's notes.
type editedTopology struct {
	topology.Store
	edit func(topology.Document) (topology.Document, error)
}

func (t editedTopology) Load(ctx context.Context) (topology.Document, error) {
	doc, err := t.Store.Load(ctx)
	if err != nil {
		return doc, err
	}
	return t.edit(doc)
}

func (a *app) readdressCommand() *cobra.Command {
	var force bool
	cmd := command("readdress ID=ADDR", `Give a node a new address, as after a failover

No key moves. It first checks that the server there has this node's fences.`, cobra.ExactArgs(1), a.onCluster(func(ctx context.Context, c *cluster, args []string) error {
		members := c.doc.Layout.Nodes()
		node, err := parseNode(args[0])
		if err == nil {
			err = requireAddresses([]sharding.Node{node})
		}
		if err != nil {
			return err
		}
		old, err := findNode(members, node.ID)
		if err != nil {
			return then(err, "Only members have an address. To bring back a node that has left, give its new address to shardctl rollback or shardctl add.")
		}
		if _, err := parseNodes(args, absent(members, []sharding.Node{old})); err != nil { // another's address
			return err
		}
		edit := func(doc topology.Document) (topology.Document, error) { return doc.Readdress(node.ID, node.Addr) }
		mover, err := a.newMover(editedTopology{c.topology, edit}, c.engine.open)
		if err != nil {
			return err
		}
		problems, err := problemsOf(ctx, mover, node.ID)
		if errors.Is(err, migrate.ErrNeedsUpgrade) && force { // the upgrade itself needs the right address
			err = nil
		}
		if err != nil {
			return err
		}
		a.say("Node %s goes from %s to %s.", name(node.ID), address(old), address(node))
		if err := a.showObstacles(problems, func(migrate.Problem) bool { return force }); err != nil {
			return then(err, "Nothing was changed. A standby must be promoted first. If that server is all that is left of the node, give --force, and then run shardctl write-off.")
		}
		return a.ifConfirmed(ctx, "Is the old server shut off from writes?", func() error {
			limited, cancel := context.WithTimeout(ctx, storeTimeout)
			defer cancel()
			_, err := topology.Update(limited, c.topology, edit)
			return a.finish(then(err, checkTopology), "Done. Every instance follows by itself.")
		})
	}))
	cmd.Flags().BoolVar(&force, "force", false, "accept a server that is down, empty or behind")
	return cmd
}
