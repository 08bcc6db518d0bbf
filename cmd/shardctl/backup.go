package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

func (a *app) backupCommand() *cobra.Command {
	var cmd *cobra.Command
	cmd = command("backup DIR | [DIR] -- COMMAND...", `Save every node and the topology in a new folder

Requests are served meanwhile, and no key moves. Given a command, such as one that takes
disk snapshots, it runs that in place of the dumps, and saves only the topology.`, cobra.MinimumNArgs(1), func(ctx context.Context, args []string) error {
		switch dash := cmd.ArgsLenAtDash(); {
		case dash < 0 && len(args) == 1:
			return a.onTables(a.backup)(ctx, args)
		case dash < 0 || dash > 1 || dash == len(args):
			return usagef("give one folder, or a command after --")
		default:
			return a.onCluster(func(ctx context.Context, c *cluster, _ []string) error {
				return a.hold(ctx, c, args[:dash], args[dash:])
			})(ctx, nil)
		}
	})
	return cmd
}

func (a *app) backup(ctx context.Context, c *cluster, args []string) error {
	a.say("Saving %s in %s.", count(len(c.doc.Layout.Nodes()), "node"), name(args[0]))
	return a.unlessDry(func() error {
		d := &display{app: a, start: time.Now()}
		err := c.engine.sql.backup(ctx, c.Mover, c.engine.sql.dsn, args[0], shardsql.BackupConfig{Progress: d.dumps})
		d.clear()
		return a.finish(err, "The backup is whole, and took %v.", time.Since(d.start).Round(10*time.Millisecond))
	})
}

// dumps shows nodes being dumped or loaded.
func (d *display) dumps(p shardsql.BackupProgress) {
	d.show(p.Nodes > d.nodes, func() (float64, string) {
		return float64(p.Nodes) / float64(p.TotalNodes), fmt.Sprintf("%s of %s, %s", number(p.Nodes), count(p.TotalNodes, "node"), size(p.Bytes))
	})
	d.nodes = p.Nodes
}

func (a *app) hold(ctx context.Context, c *cluster, dirs, argv []string) error {
	return a.unlessDry(func() error {
		var still topology.Document
		err := c.Hold(ctx, func(ctx context.Context, doc topology.Document) error {
			user := exec.CommandContext(ctx, argv[0], argv[1:]...)
			if user.Stdin, user.Stdout, user.Stderr, still = a.in, a.stdout, a.stderr, doc; a.json {
				user.Stdout = a.stderr
			}
			if err := user.Run(); err != nil {
				return fmt.Errorf("%s: %w", name(argv[0]), err)
			}
			return nil
		})
		if err != nil {
			return then(err, "Do not rely on any snapshots that were taken. "+advice(err))
		}
		for _, dir := range dirs {
			data, err := still.MarshalJSON()
			if err == nil {
				err = os.MkdirAll(dir, 0o700)
			}
			if err == nil {
				err = createFile(filepath.Join(dir, "topology.json"), func(file *os.File) error { _, err := file.Write(data); return err })
			}
			if err != nil {
				return err
			}
		}
		return a.finish(nil, "No key moved, and no migration ran, while the command did.")
	})
}

// createFile replaces no file, and leaves none if it fails.
func createFile(path string, write func(*os.File) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return then(err, "Give a new name, in a folder that exists.")
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path) // the first failure is the news
	}
	return err
}

func (a *app) restoreCommand() *cobra.Command {
	var key string
	var keyType keyType
	var cmd *cobra.Command
	cmd = command("restore DIR ID=ADDR... | DIR --key KEY", `Make a new cluster from a backup, or bring back one tenant

A new cluster needs an empty database for each node, and a topology of its own in
--topology. With --key, that tenant's rows in the running cluster are replaced.`, cobra.MinimumNArgs(1), func(ctx context.Context, args []string) error {
		if !cmd.Flags().Changed("key") {
			return a.restoreCluster(ctx, args[0], args[1:])
		}
		if len(args) > 1 {
			return usagef("give the new cluster's nodes, or --key, not both")
		}
		return a.onTenant(ctx, key, keyType, "Replace its rows with the backup's?", "The rows are restored.", func(t tenant) error { return t.Restore(ctx, args[0]) })
	})
	cmd.Flags().StringVar(&key, "key", "", "restore only the tenant with this `KEY`, into the running cluster")
	keyType.register(cmd)
	return cmd
}

func (a *app) restoreCluster(ctx context.Context, dir string, args []string) error {
	nodes, err := parseNodes(args, nil)
	if err == nil {
		err = requireAddresses(nodes)
	}
	if err != nil {
		return err
	}
	c, err := a.connect()
	if err != nil {
		return err
	}
	if c.engine.sql == nil {
		return usagef("this command is for SQL tables, which Redis does not have")
	}
	d := &display{app: a, start: time.Now()}
	problems, err := c.engine.sql.restore(ctx, c.Mover, c.engine.sql.dsn, dir, nodes, shardsql.BackupConfig{Progress: d.dumps, Confirm: func(p shardsql.Preview) error {
		a.say("The backup is whole, and was taken at %s.", p.Taken.Format(time.RFC3339))
		a.showAddresses(nodes)
		return a.consent(ctx, "Make that cluster?")
	}})
	if d.clear(); err != nil {
		return unlessDryRun(err)
	}
	// What only stops moves was so in the original too.
	if err := a.showObstacles(problems, func(p migrate.Problem) bool { return p.Kind.OnlyStopsMoves() }); err != nil {
		return then(errors.New("the cluster is restored, but has problems"), "Each is listed with its cure.")
	}
	return a.finish(nil, "The cluster is restored, and verified.")
}

func (a *app) showAddresses(nodes []sharding.Node) {
	var rows [][]string
	for _, node := range nodes {
		rows = append(rows, []string{name(node.ID), address(node)})
	}
	a.table("NODE\tADDRESS", rows)
}

var errDryRun = errors.New("a dry run")

// consent is ifConfirmed for a library call that asks in the middle. Give its error to unlessDryRun.
func (a *app) consent(ctx context.Context, question string) error {
	if err := a.ifConfirmed(ctx, question, func() error { return nil }); err != nil || !a.dryRun {
		return err
	}
	return errDryRun
}

func unlessDryRun(err error) error {
	if errors.Is(err, errDryRun) {
		return nil
	}
	return err
}

func (a *app) teardownCommand() *cobra.Command {
	return command("teardown", `Leave the library: remove its objects from every node, and delete the topology

Your tables and rows stay. Drain all nodes but one first, unless you want them apart.`, cobra.NoArgs, a.onTables(func(ctx context.Context, c *cluster, _ []string) error {
		nodes := c.doc.Layout.Nodes()
		if a.showAddresses(nodes); len(nodes) > 1 {
			a.say("These become %s, and nothing will say which has a key.", count(len(nodes), "plain database"))
		}
		return a.ifConfirmed(ctx, "Every call through the library will fail. Go ahead?", func() error {
			err := c.onEveryNode(ctx, func(ctx context.Context, node sharding.Node, _ sqlStore) error {
				return c.engine.sql.teardown(ctx, node)
			})
			if err != nil {
				return err
			}
			a.say("The library is gone from %s.", count(len(nodes), "node"))
			if store, ok := c.topology.(interface{ Delete(context.Context) error }); ok {
				return a.finish(store.Delete(ctx), "The topology is deleted.")
			}
			return a.finish(nil, "The topology is of no more use: delete it.")
		})
	}))
}
