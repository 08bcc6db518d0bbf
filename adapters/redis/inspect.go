package redis

import (
	"context"
	"fmt"
	"time"

	"github.com/sharding/sharding/migrate"
)

// skewLimit is about how long the mover goes on comparing a key that has expired on one server only.
const skewLimit = 500 * time.Millisecond

// An inspection gathers one store's problems.
type inspection struct {
	migrate.Inspection
	store       *Store
	server      info
	commands    commandTable
	unmonitored bool // the server or the ACL allows no monitor
	problems    []migrate.Problem
}

func (in *inspection) warn(kind migrate.ProblemKind, cure, detail string, args ...any) {
	in.problems = append(in.problems, migrate.Problem{Kind: kind, Detail: fmt.Sprintf(detail, args...), Cure: cure, Warning: true})
}

// refuse reports what would make a move fail, or do harm.
func (in *inspection) refuse(kind migrate.ProblemKind, cure, detail string, args ...any) {
	in.warn(kind, cure, detail, args...)
	in.problems[len(in.problems)-1].Warning = false
}

// Inspect implements [migrate.Inspector]. Unless it is to be brief, it scans the
// keys that are to leave, for at most half the time that ctx allows.
func (s *Store) Inspect(ctx context.Context, what migrate.Inspection) (migrate.Findings, error) {
	server, unsafe, err := s.settings(ctx)
	if err != nil || len(unsafe) > 0 || what.Glance { // the store does no more on an unsafe server
		return migrate.Findings{Problems: unsafe}, err
	}
	in := &inspection{Inspection: what, store: s, server: server}
	if in.commands, err = s.commands(ctx); err != nil {
		return migrate.Findings{}, err
	}
	in.checkItself()
	for _, check := range []struct {
		what string
		run  func(context.Context) error
	}{
		{"who may write", in.checkWriters},
		{"its own privileges", in.checkPrivileges},
		{"whether unguarded writes can be seen", in.checkMonitor},
		{"writers that bypass the guard, or lack privileges", in.checkClients},
		{"its keys", in.checkKeys},
		{"the targets", in.checkTargets},
	} {
		if err := check.run(ctx); answered(err) {
			in.warn(migrate.KindSettings, "allow the command, or check by hand", "cannot check %s (%v)", check.what, err)
		} else if err != nil {
			return migrate.Findings{}, err
		}
	}
	return migrate.Findings{Problems: in.problems}, nil
}

func (in *inspection) checkItself() {
	if in.server["repl_backlog_active"] == "1" && in.server.number("connected_slaves") == 0 {
		in.warn(migrate.KindSettings, "bring it back, or do not fail over to it",
			"it has had a replica that is not connected now, for which a move will not wait")
	}
	if evicted := in.server.number("evicted_keys"); evicted > 0 && len(in.Leaving)+len(in.Arriving) > 0 {
		in.warn(migrate.KindSettings, "raise maxmemory for the move",
			"it has evicted %d keys; a move brings back one that its source evicts, and may abort if its target evicts one", evicted)
	}
}

// targets yields the departures to stores of this package.
func (in *inspection) targets(yield func(migrate.Departure, *Store) bool) {
	for _, departure := range in.Leaving {
		if target, ok := departure.Store.(interface{ unwrap() *Store }); ok && !yield(departure, target.unwrap()) {
			return
		}
	}
}

// unwrap finds the store in a wrapper that embeds it.
func (s *Store) unwrap() *Store { return s }

// checkTargets compares this server with each that is to take its slots. One
// that does not answer is reported by its own inspection.
func (in *inspection) checkTargets(ctx context.Context) error {
	for departure, target := range in.targets {
		start := time.Now()
		source, err := in.store.info(ctx)
		if err != nil {
			return err
		}
		other, err := target.info(ctx)
		if err != nil {
			continue
		}
		skew := time.Duration(other.number("server_time_usec")-source.number("server_time_usec")) * time.Microsecond
		if skew.Abs() > skewLimit+time.Since(start) {
			in.refuse(migrate.KindSettings, "put the clocks in step",
				"the clock of %q is %v from this one, so keys will expire early or late, and the move may abort", departure.Node, skew.Round(time.Millisecond))
		}
		if source.number("number_of_libraries") > other.number("number_of_libraries") {
			in.warn(migrate.KindSettings, "load them there, with FUNCTION DUMP and FUNCTION RESTORE", "it has functions that %q lacks, which do not move", departure.Node)
		}
		database := fieldsOf(source[fmt.Sprint("db", in.store.client.Options().DB)], ",", "=")
		if commands, err := target.commands(ctx); err == nil && !commands.fieldsExpire() && database.number("subexpiry")+database.number("keys_with_volatile_items") > 0 {
			in.warn(migrate.KindSettings, "upgrade the target", "it has hash fields that expire, and the move will abort if %q is sent one", departure.Node)
		}
		needed := source.number("used_memory_dataset") * int64(len(departure.Slots)) / int64(max(len(in.Owned), 1))
		if free := other.number("maxmemory") - other.number("used_memory"); other.number("maxmemory") > 0 && needed > free {
			in.warn(migrate.KindSettings, "raise its maxmemory", "%q has %s free, and is to take about %s", departure.Node, megabytes(max(free, 0)), megabytes(needed))
		}
	}
	return nil
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/1e6) }
