package main

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

func (a *app) checkCommand() *cobra.Command {
	var b layoutFlags
	var cmd *cobra.Command
	cmd = command("check [ID=ADDR...]", `Tell what is wrong, before anything is changed

Given the arguments of init, it looks at databases that are no cluster yet, and reads
every row to tell whether they agree with the layout. Given none, it checks the
cluster's settings, schemas and fences.`, cobra.ArbitraryArgs, func(ctx context.Context, args []string) error {
		if len(args) == 0 && !hasOwnFlags(cmd) {
			return a.onCluster(func(ctx context.Context, c *cluster, _ []string) error {
				return a.report(c.Check(ctx, nil))
			})(ctx, nil)
		}
		e, err := a.openEngine()
		if err != nil {
			return err
		}
		layout, tables, err := b.build(args, e)
		if err != nil {
			return err
		}
		return a.report(checkLayout(ctx, e, layout, tables, true))
	})
	b.register(cmd)
	a.acceptNodeFile(cmd)
	return cmd
}

func hasOwnFlags(cmd *cobra.Command) (given bool) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { given = given || flag.Changed })
	return given
}

type inspectFunc func(context.Context, migrate.Inspection) (migrate.Findings, error)

func (f inspectFunc) Inspect(ctx context.Context, in migrate.Inspection) (migrate.Findings, error) {
	return f(ctx, in)
}

func checkLayout(ctx context.Context, e engine, layout sharding.Rebalancer, tables []shardsql.Table, thorough bool) ([]migrate.Problem, error) {
	permits := semaphore.NewWeighted(nodesAtOnce)
	return migrate.CheckLayout(ctx, layout, thorough, func(node sharding.Node) (migrate.Inspector, error) {
		if e.sql == nil {
			store, err := e.open(node)
			inspector, _ := store.(migrate.Inspector)
			return inspector, err
		}
		return inspectFunc(func(ctx context.Context, in migrate.Inspection) (migrate.Findings, error) {
			if err := permits.Acquire(ctx, 1); err != nil {
				return migrate.Findings{}, err
			}
			defer permits.Release(1)
			return e.sql.inspect(ctx, node, in, tables)
		}), nil
	})
}

// nodesAtOnce limits heavy work, because many nodes may share a server.
const nodesAtOnce = 8

// onEach tries every node, and names those that fail.
func onEach(nodes []sharding.Node, fn func(sharding.Node) error) error {
	errs := make([]error, len(nodes))
	var group errgroup.Group
	group.SetLimit(nodesAtOnce)
	for i, node := range nodes {
		group.Go(func() error {
			if errs[i] = fn(node); errs[i] != nil && !errors.As(errs[i], new(*migrate.NodeError)) {
				errs[i] = &migrate.NodeError{Node: node.ID, Err: errs[i]}
			}
			return nil
		})
	}
	_ = group.Wait() // the failures are in errs
	return errors.Join(errs...)
}

func (a *app) initCommand() *cobra.Command {
	var b layoutFlags
	cmd := command("init ID=ADDR...", `Make a cluster of existing databases

It moves no row, so rows must already be where the layout puts them: begin with one
node, or give a fleet's own rule. The service keeps working. It may be repeated.`, cobra.ArbitraryArgs, func(ctx context.Context, args []string) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		if doc, err := load(ctx, c.topology); err == nil && hasTags(doc.Layout) { // a repeat keeps the cluster's own rule
			b.hashTags = true
		}
		layout, tables, err := b.build(args, c.engine)
		if err != nil {
			return err
		}
		return a.begin(ctx, c, layout, tables)
	})
	cmd.Example = `  shardctl init a=db1:5432/shop --table orgs:id --table events:org --reference plans
  shardctl init --mod decimal --nodes fleet.txt --table users:id
  shardctl init a=db1:5432/logs --ranges --key-type time --table entries:at`
	b.register(cmd)
	a.acceptNodeFile(cmd)
	return cmd
}

func (a *app) begin(ctx context.Context, c *cluster, layout sharding.Rebalancer, tables []shardsql.Table) error {
	nodes := layout.Nodes()
	switch doc, err := load(ctx, c.topology); {
	case errors.Is(err, topology.ErrNotFound):
	case err != nil:
		return err
	case doc.Layout.Fingerprint() != layout.Fingerprint() || slices.ContainsFunc(doc.Layout.Nodes(), func(n sharding.Node) bool {
		return nodes[indexOf(nodes, n.ID)].Addr != n.Addr
	}):
		return then(errors.New("the topology already has a cluster, with another layout"),
			"See it with shardctl status. shardctl add brings in nodes, and shardctl declare tables.")
	}
	problems, err := checkLayout(ctx, c.engine, layout, tables, len(nodes) > 1) // a lone node owns every row
	if err != nil {
		return err
	}
	later := slices.ContainsFunc(problems, func(p migrate.Problem) bool { return !p.Warning && p.Kind.OnlyStopsMoves() })
	if err := a.showObstacles(problems, func(p migrate.Problem) bool { return p.Kind.OnlyStopsMoves() }); err != nil {
		return err
	}
	return a.unlessDry(func() error {
		if sql := c.engine.sql; sql != nil {
			if err := onEach(nodes, func(node sharding.Node) error { return sql.setup(ctx, node, tables) }); err != nil {
				return err
			}
		}
		if err := c.InitLayout(ctx, layout); err != nil {
			return err
		}
		a.say("The cluster has %s.", count(len(nodes), "node"))
		a.showRule("is", layout)
		if c.engine.sql != nil {
			a.say(adoptNext)
		}
		if later {
			a.say("No node can be added, and no key moved, until shardctl check finds no problem.")
		}
		return nil
	})
}

const adoptNext = "Once every writer goes through the library, run shardctl adopt."

func (a *app) upgradeCommand() *cobra.Command {
	return command("upgrade", `Raise the cluster to the latest stored format

It also ends any move that was left under way. Then deploy, and on SQL run adopt.
Instances of the previous release work until then.`, cobra.NoArgs, a.onCluster(func(ctx context.Context, c *cluster, _ []string) error {
		a.say("This raises %s and the topology to the latest format. There is no way back.", count(len(c.doc.Layout.Nodes()), "node"))
		return a.ifConfirmed(ctx, "Go ahead?", func() error {
			return a.finish(c.Upgrade(ctx), "The cluster is in the latest format.")
		})
	}))
}
