package redis

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding/migrate"
)

// A replica tells its primary how far it has got once in this time, unless asked.
const ackPeriod = time.Second

// replication returns how much the primary has written, and each connected replica's fields.
func (s *Store) replication(ctx context.Context) (written int64, replicas []info, err error) {
	server, err := s.info(ctx, "replication")
	for i := 0; server[fmt.Sprint("slave", i)] != ""; i++ {
		replicas = append(replicas, fieldsOf(server[fmt.Sprint("slave", i)], ",", "="))
	}
	if err == nil && server["role"] != "master" {
		err = fmt.Errorf("%w: the server is a replica", ErrSettings)
	}
	return server.number("master_repl_offset"), replicas, err
}

// AwaitStandbys implements [migrate.Replicated]. The standbys are the replicas
// that are connected, and those that were when a move still under way began.
func (s *Store) AwaitStandbys(ctx context.Context) error {
	written, replicas, err := s.replication(ctx)
	behind := addresses(replicas)
	s.standbys.Range(func(_, earlier any) bool {
		behind = append(behind, earlier.([]string)...)
		return true
	})
	slices.Sort(behind)
	behind = slices.Compact(behind)
	for err == nil {
		for _, replica := range replicas {
			if i := slices.Index(behind, address(replica)); i >= 0 && replica["state"] == "online" && replica.number("offset") >= written {
				behind = slices.Delete(behind, i, i+1)
			}
		}
		if len(behind) == 0 {
			return nil
		}
		if err = s.promptReplicas(ctx, max(len(replicas), len(behind))); err == nil {
			_, replicas, err = s.replication(ctx)
		}
	}
	if len(behind) > 0 {
		return fmt.Errorf("waiting for replica %s: %w", behind[0], err)
	}
	return err
}

// rememberStandbys notes the replicas at the start of a move. The load of the copy may
// disconnect one, and the move must wait for it all the same.
func (s *Store) rememberStandbys(ctx context.Context, to migrate.Fence) error {
	switch to.State {
	case migrate.Importing, migrate.Tracking:
		_, replicas, err := s.replication(ctx)
		if err == nil {
			s.standbys.LoadOrStore(to.Epoch, addresses(replicas))
		}
		return err
	case migrate.Serving, migrate.Gone:
		s.standbys.Delete(to.Epoch)
	}
	return nil
}

func addresses(replicas []info) (all []string) {
	for _, replica := range replicas {
		all = append(all, address(replica))
	}
	return all
}

func address(replica info) string { return net.JoinHostPort(replica["ip"], replica["port"]) }

// promptReplicas has the replicas report now, and waits a moment for them.
func (s *Store) promptReplicas(ctx context.Context, count int) error {
	const moment = 50 // milliseconds
	_, err := await(ctx, func() ([]goredis.Cmder, error) {
		return s.client.Pipelined(ctx, func(pipe goredis.Pipeliner) error {
			nudgeScript.Eval(ctx, pipe, nil)
			pipe.Do(ctx, "wait", count, moment)
			return nil
		})
	})
	return err
}

// StandbyLag implements [migrate.Replicated]. Replicas report once a second, so
// it returns only the lag beyond that.
func (s *Store) StandbyLag(ctx context.Context) (time.Duration, error) {
	written, replicas, err := s.replication(ctx)
	if err != nil {
		return 0, err
	}
	slowest, silence := written, time.Duration(0)
	for _, replica := range replicas {
		if replica["state"] == "online" {
			slowest, silence = min(slowest, replica.number("offset")), max(silence, time.Duration(replica.number("lag"))*time.Second)
		}
	}
	return max(silence, s.backlog.age(time.Now(), written, slowest), ackPeriod) - ackPeriod, nil
}

// A backlog turns a lag in bytes, which is all that Redis tells, into a time.
type backlog struct {
	mu   sync.Mutex
	seen []offsetAt // oldest first; the slowest replica has reached none
}

type offsetAt struct {
	at      time.Time
	written int64
}

// age returns how long ago the primary was first seen to be past acknowledged.
func (b *backlog) age(now time.Time, written, acknowledged int64) time.Duration {
	const most = 4096
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.seen) < most {
		b.seen = append(b.seen, offsetAt{now, written})
	}
	// What is beyond written is from before a restart.
	b.seen = slices.DeleteFunc(b.seen, func(s offsetAt) bool { return s.written <= acknowledged || s.written > written })
	if len(b.seen) == 0 {
		return 0
	}
	return now.Sub(b.seen[0].at)
}
