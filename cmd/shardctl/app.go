package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding/migrate"
)

// An app is one run of the program.
type app struct {
	in             io.Reader
	stdout, stderr io.Writer
	getenv         func(string) string
	interactive    bool // someone can answer a question
	columns        int  // of stdout, or 0 unless it is a terminal

	topology, cluster, dsn, layoutFile string
	json, yes, dryRun, verbose         bool
	skipDurability, skipACL            bool
	tuning                             migrate.Config

	sizesOnly  bool   // the command has no use for the load
	listHeader string // the first line of --nodes, if it was taken for a header
	started    bool   // the command line was accepted
	result     any    // what --json prints

	mu       sync.Mutex
	standbys string

	closers []func() error
}

func (a *app) commands() *cobra.Command {
	root := &cobra.Command{
		Use:   "shardctl",
		Short: "Operate a sharded cluster of PostgreSQL, MySQL or Redis",
		Long: `Operate a sharded cluster of PostgreSQL, MySQL or Redis.

Keys are grouped in slots, and each slot is on one node. The topology says which.`,
		Example: `  export SHARDCTL_TOPOLOGY=postgres://app@db1/catalog
  export SHARDCTL_DSN='postgres://app@{addr}'
  shardctl init a=db1:5432/shop --table orgs:id --table events:org --reference plans
  shardctl adopt
  shardctl add b=db2:5432/shop
  shardctl status`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			// The variables are not the flags' defaults, which help would print.
			a.topology = strings.TrimSpace(cmp.Or(a.topology, a.getenv("SHARDCTL_TOPOLOGY")))
			a.dsn = strings.TrimSpace(cmp.Or(a.dsn, a.getenv("SHARDCTL_DSN")))
			a.cluster = cmp.Or(a.cluster, a.getenv("SHARDCTL_CLUSTER"))
			a.standbys = strings.TrimSpace(cmp.Or(a.standbys, a.getenv("SHARDCTL_STANDBYS")))
			a.started = true
			if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
				return usageError{err}
			}
			return nil
		},
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)

	flags := root.PersistentFlags()
	flags.StringVar(&a.topology, "topology", "", "where the topology is kept: a postgres:, mysql: or etcd: `URL`, or a file ($SHARDCTL_TOPOLOGY)")
	flags.StringVar(&a.dsn, "dsn", "", "how to reach a node: a postgres:, mysql: or redis: `URL` with {addr} in it ($SHARDCTL_DSN)")
	flags.StringVar(&a.cluster, "cluster", "", "the cluster's `NAME`, if the topology's database has several ($SHARDCTL_CLUSTER)")
	flags.StringVar(&a.standbys, "standbys", "", "the MySQL replicas that moves wait for, as `SERVER=REPLICA,...` ($SHARDCTL_STANDBYS)")
	flags.BoolVar(&a.json, "json", false, "print one JSON object")
	flags.BoolVarP(&a.yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&a.dryRun, "dry-run", false, "show what would be done, and change nothing")
	flags.BoolVarP(&a.verbose, "verbose", "v", false, "log each step to standard error")
	flags.BoolVar(&a.skipDurability, "skip-durability-check", false, "accept servers that a crash could set back, and so give a slot two owners")
	flags.BoolVar(&a.skipACL, "skip-acl-check", false, "move Redis keys without proof that only the library's users may write; others' writes can be lost")

	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Begin:", []*cobra.Command{a.suggestCommand(), a.checkCommand(), a.initCommand(), a.adoptCommand(), a.declareCommand(), a.strictCommand(), a.upgradeCommand()}},
		{"See:", []*cobra.Command{a.statusCommand(), a.locateCommand(), a.topCommand(), a.verifyCommand()}},
		{"Change:", append(a.planCommands(), a.readdressCommand(), a.execCommand(), a.eachCommand())},
		{"Look after data:", []*cobra.Command{a.sqlCommand(), a.backupCommand(), a.restoreCommand(), a.exportCommand(), a.eraseCommand(), a.teardownCommand()}},
		{"Mend:", []*cobra.Command{a.resumeCommand(), a.abortCommand(), a.rollbackCommand(), a.giveUpCommand(), a.recoverCommand(), a.superviseCommand(), a.writeOffCommand(), a.rebuildCommand(), a.identifyCommand(), a.copyReferenceCommand()}},
		{"Ownership groups:", []*cobra.Command{a.membersCommand(), a.evictCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	return root
}

func init() { cobra.EnableCommandSorting = false }

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}

// command makes a command whose help is a line, and perhaps more after an empty one.
func command(use, help string, args cobra.PositionalArgs, run func(ctx context.Context, args []string) error) *cobra.Command {
	short, more, _ := strings.Cut(help, "\n\n")
	return &cobra.Command{
		Use: use, Short: short, Long: strings.TrimSpace(short + ".\n\n" + more), Args: args,
		RunE: func(cmd *cobra.Command, args []string) error { return run(cmd.Context(), args) },
	}
}

// An outcome is the part of a result that every command which changes something has.
type outcome struct {
	DryRun bool `json:"dry_run"`
}

// unlessDry runs change, unless this is a dry run. Every change goes through it.
func (a *app) unlessDry(change func() error) error {
	if a.result == nil {
		a.result = outcome{a.dryRun}
	}
	if a.dryRun {
		a.say("This was a dry run. Nothing was changed.")
		return nil
	}
	return change()
}

// ifConfirmed is unlessDry for a change that needs a yes.
func (a *app) ifConfirmed(ctx context.Context, question string, change func() error) error {
	return a.unlessDry(func() error {
		if err := a.confirm(ctx, question); err != nil {
			return err
		}
		return change()
	})
}

func (a *app) confirm(ctx context.Context, question string) error {
	switch {
	case a.yes:
		return nil
	case !a.interactive || a.json:
		return usagef("nothing was changed, since there is nobody to ask: give --yes, or --dry-run")
	}
	fmt.Fprintf(a.stderr, "%s [y/N] ", question)
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.in).ReadString('\n') // the end of input is a no
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return then(errors.New("not confirmed"), "Nothing was changed. Answer y to go ahead.")
}

// finish says that a change was made, unless it failed.
func (a *app) finish(err error, format string, args ...any) error {
	if err == nil {
		a.say(format, args...)
	}
	return err
}
