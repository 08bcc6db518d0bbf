package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/etcd"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/secret"
	"github.com/sharding/sharding/ownership"
	"github.com/sharding/sharding/ownership/sqlstore"
)

type groupJSON struct {
	Slots   int          `json:"slots"`
	Unowned int          `json:"unowned"`
	Moving  int          `json:"moving"`
	Members []memberJSON `json:"members"`
}

type memberJSON struct {
	ID       string          `json:"id"`
	Addr     string          `json:"addr"`
	Release  string          `json:"release"`
	State    ownership.State `json:"state"`
	TTL      float64         `json:"ttl_seconds"`
	Slots    int             `json:"slots"`
	Arriving int             `json:"arriving"`
	Failing  int             `json:"failing"`
	Load     float64         `json:"load"`
}

func (a *app) openGroup(group string) (ownership.Store, error) {
	scheme := schemeOf(a.topology)
	if !slices.Contains([]string{"etcd", "postgres", "mysql"}, scheme) {
		return nil, usagef("--topology must be the postgres://, mysql:// or etcd:// URL of the group's store")
	}
	u, err := parseURL("--topology", a.topology)
	if err != nil {
		return nil, err
	}
	var store *sqlstore.Store
	switch scheme {
	case "etcd":
		client, err := a.openEtcd(u)
		if err != nil {
			return nil, err
		}
		return etcd.NewOwnership(client, group)
	case "postgres":
		store, err = postgres.OpenOwnership(a.topology, group)
	default:
		store, err = mysql.OpenOwnership(a.topology, group)
	}
	if err != nil {
		return nil, usageError{err}
	}
	a.closeAtExit(store.Close)
	return store, nil
}

// groupCommand makes a command that works on a group which someone has joined.
func (a *app) groupCommand(use, help string, args cobra.PositionalArgs, run func(context.Context, ownership.Store, ownership.Status, []string) error) *cobra.Command {
	var group string
	cmd := command(use, help, args, func(ctx context.Context, args []string) error {
		store, err := a.openGroup(group)
		if err != nil {
			return err
		}
		limited, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		switch status, err := ownership.ReadStatus(limited, store); {
		case err != nil:
			return then(err, checkTopology)
		case status.Slots == 0:
			return then(fmt.Errorf("nobody has ever joined group %s", name(group)), "Check --group and --topology.")
		default:
			return run(ctx, store, status, args)
		}
	})
	cmd.Flags().StringVar(&group, "group", "", "the group's `NAME`, or its prefix in etcd")
	_ = cmd.MarkFlagRequired("group") // it fails only for a flag that does not exist
	return cmd
}

func (a *app) membersCommand() *cobra.Command {
	return a.groupCommand("members --group NAME", `Show the instances of a service that share its keys

The group's store is the server that --topology names. It exits with 0 only if every
slot has a member, and none fails to open.`, cobra.NoArgs, func(_ context.Context, _ ownership.Store, s ownership.Status, _ []string) error {
		result := groupJSON{s.Slots, s.Unowned, s.Moving, []memberJSON{}}
		var rows [][]string
		var failing, most int
		for _, m := range s.Members {
			failing, most = failing+m.Failing, max(most, m.Slots)
		}
		for _, m := range s.Members {
			result.Members = append(result.Members, memberJSON{m.Node.ID, secret.RedactAddress(m.Node.Addr), m.Release, m.State, m.TTL.Seconds(), m.Slots, m.Arriving, m.Failing, m.Load})
			rows = append(rows, []string{
				name(m.Node.ID), address(m.Node), name(m.Release), name(string(m.State)), number(m.Slots), number(m.Arriving), number(m.Failing),
				fmt.Sprintf("%.4g", m.Load), a.bar(float64(m.Slots), float64(most)),
			})
		}
		a.result = result
		a.table("MEMBER\tADDRESS\tRELEASE\tSTATE\tSLOTS\tARRIVING\tFAILING\tLOAD\t", rows)
		a.say("\nOf %s, %s are changing hands.", count(s.Slots, "slot"), number(s.Moving))
		if s.Unowned > 0 || failing > 0 {
			return then(fmt.Errorf("%w: %d slots have no member, and %d fail to open", errProblems, s.Unowned, failing),
				"Start an instance, or read the failing one's log; shardctl evict takes its slots away.")
		}
		return nil
	})
}

func (a *app) evictCommand() *cobra.Command {
	return a.groupCommand("evict ID --group NAME", `Take a member's slots away, and keep it out until it restarts

It closes them as soon as it notices. If it hangs, they are taken over after its TTL.`, cobra.ExactArgs(1), func(ctx context.Context, store ownership.Store, s ownership.Status, args []string) error {
		id := args[0]
		i := slices.IndexFunc(s.Members, func(m ownership.MemberStatus) bool { return m.Node.ID == id })
		if i < 0 {
			return fmt.Errorf("%w: %s", sharding.ErrUnknownNode, name(id))
		}
		a.say("Member %s will give up %s.", name(id), count(s.Members[i].Slots, "slot"))
		if !slices.ContainsFunc(s.Members, func(m ownership.MemberStatus) bool { return m.Node.ID != id && m.State == ownership.Active }) {
			a.say("Warning: no other member is there to take them.")
		}
		return a.ifConfirmed(ctx, "Evict it?", func() error {
			limited, cancel := context.WithTimeout(ctx, storeTimeout)
			defer cancel()
			return a.finish(ownership.Evict(limited, store, id), "It is evicted. Follow the handoff with shardctl members.")
		})
	})
}
