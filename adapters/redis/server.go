package redis

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/sharding/sharding/migrate"
)

// An info has the fields of the server's INFO.
type info map[string]string

func (s *Store) info(ctx context.Context, sections ...string) (info, error) {
	text, err := await(ctx, func() (string, error) { return s.client.Info(ctx, sections...).Result() })
	return fieldsOf(text, "\r\n", ":"), err
}

// fieldsOf reads a list of names and values, such as "a=1,b=2".
func fieldsOf(text, separator, equals string) info {
	fields := info{}
	for field := range strings.SplitSeq(text, separator) {
		if name, value, ok := strings.Cut(field, equals); ok {
			fields[name] = value
		}
	}
	return fields
}

// number is 0 for a field that this server lacks.
func (i info) number(name string) int64 {
	n, _ := strconv.ParseInt(i[name], 10, 64)
	return n
}

// Stamp implements [migrate.Stamper]. It checks the server's settings again, so
// that one which has become unsafe stops a move before it commits.
func (s *Store) Stamp(ctx context.Context, _ bool) (migrate.Stamp, error) {
	server, err := s.safeInfo(ctx)
	if err == nil {
		err = s.restartMonitors(ctx)
	}
	if err != nil {
		return migrate.Stamp{}, err
	}
	// What a monitor has missed calls for the same as a restart: comparing every key.
	boot := fmt.Sprint(server["run_id"], "+", s.reconnects.Load())
	// A replica that is promoted keeps its old primary's ID as its second.
	return migrate.Stamp{Life: server["master_replid2"], Boot: boot}, nil
}

// safeInfo returns the server's INFO if its settings are safe.
func (s *Store) safeInfo(ctx context.Context) (info, error) {
	server, unsafe, err := s.settings(ctx)
	if err == nil && len(unsafe) > 0 {
		err = unsafe[0].Remedy.Errorf("%w: %s; %s", ErrSettings, unsafe[0].Detail, unsafe[0].Cure)
	}
	return server, err
}

// settings returns the server's INFO, and whatever about it could break a fence.
func (s *Store) settings(ctx context.Context) (server info, unsafe []migrate.Problem, err error) {
	if server, err = s.info(ctx); err != nil {
		return nil, nil, err
	}
	var remedy migrate.Remedy
	report := func(detail, cure string) {
		unsafe = append(unsafe, migrate.Problem{Kind: migrate.KindSettings, Detail: detail, Cure: cure, Remedy: remedy, Err: ErrSettings})
	}
	major, _, _ := strings.Cut(server["redis_version"], ".")
	if n, _ := strconv.Atoi(major); n < 7 {
		report(fmt.Sprintf("version %q is older than 7.0", server["redis_version"]), "upgrade the server")
		return server, unsafe, nil
	}
	if server["cluster_enabled"] == "1" {
		report("cluster-enabled is yes, and a cluster moves its own slots", "use standalone servers")
	}
	if server["role"] != "master" {
		report("the server is a replica", "give the node its primary's address")
	}
	if policy := server["maxmemory_policy"]; strings.HasPrefix(policy, "allkeys-") {
		report(fmt.Sprintf("maxmemory-policy %s can evict a fence", policy), "use noeviction or a volatile policy")
	}
	if s.durable {
		remedy = migrate.RemedySkipDurability
		err = s.checkDurability(ctx, report)
	}
	return server, unsafe, err
}

func (s *Store) checkDurability(ctx context.Context, report func(detail, cure string)) error {
	const waiver = ", or accept the risk"
	got, err := await(ctx, func() (map[string]string, error) { return s.client.ConfigGet(ctx, "*append*").Result() })
	if answered(err) {
		report(fmt.Sprintf("cannot read appendonly (%v)", err), "allow CONFIG GET"+waiver)
		return nil
	} else if err != nil {
		return err
	}
	for _, want := range []struct{ name, value string }{
		{"appendonly", "yes"}, {"appendfsync", "always"}, {"no-appendfsync-on-rewrite", "no"},
	} {
		if got[want.name] != want.value {
			report(fmt.Sprintf("%s is %q, so a crash can rewind a fence", want.name, got[want.name]), fmt.Sprintf("make it %q%s", want.value, waiver))
		}
	}
	return nil
}
