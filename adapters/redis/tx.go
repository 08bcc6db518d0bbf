package redis

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	goredis "github.com/redis/go-redis/v9"
)

// A Tx has go-redis's commands, and is valid until the function that got it
// returns. See [Store.Do] and [Store.View] for what it accepts in each.
type Tx interface {
	goredis.Cmdable
	// Do sends a command that has no method.
	Do(ctx context.Context, args ...any) *goredis.Cmd
}

var errOffline = errors.New("redis: a Tx has no connection of its own")

// newOfflineClient returns a client that cannot reach a server, so whatever
// might slip past an interceptor fails instead of running unguarded.
func newOfflineClient() *goredis.Client {
	return goredis.NewClient(&goredis.Options{
		Addr: "offline", Protocol: 2, PoolSize: 1, MaxRetries: -1, MaintNotificationsConfig: noMaintenance(),
		Dialer: func(context.Context, string, string) (net.Conn, error) { return nil, errOffline },
	})
}

// A sender carries out one command, or those of one pipeline, and returns the
// first error. Commands that it sends get their own results.
type sender func(ctx context.Context, cmds []goredis.Cmder) error

// withTx runs fn with a Tx that hands its commands to send, one call at a time.
func (s *Store) withTx(send sender, fn func(Tx) error) error {
	hook := &interceptor{send: send}
	defer hook.end()
	conn := s.offline.Conn() // it never takes a connection, so there is nothing to close
	conn.AddHook(hook)
	return fn(conn)
}

// An interceptor is a hook that never calls the next one.
type interceptor struct {
	mu   sync.Mutex
	send sender // nil once the call has ended
}

func (h *interceptor) end() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.send = nil
}

func (h *interceptor) intercept(ctx context.Context, cmds []goredis.Cmder) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.send == nil {
		return failAll(cmds, fmt.Errorf("%w: its call has ended", ErrUnsupported))
	}
	return h.send(ctx, cmds)
}

func (h *interceptor) DialHook(next goredis.DialHook) goredis.DialHook { return next }

func (h *interceptor) ProcessHook(goredis.ProcessHook) goredis.ProcessHook {
	return func(ctx context.Context, cmd goredis.Cmder) error {
		return h.intercept(ctx, []goredis.Cmder{cmd})
	}
}

func (h *interceptor) ProcessPipelineHook(goredis.ProcessPipelineHook) goredis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []goredis.Cmder) error {
		// Every pipeline is sent as a transaction, whether or not it asks to be.
		if n := len(cmds); n > 2 && cmds[0].Name() == "multi" && cmds[n-1].Name() == "exec" {
			cmds = cmds[1 : n-1]
		}
		return h.intercept(ctx, cmds)
	}
}

func failAll(cmds []goredis.Cmder, err error) error {
	for _, cmd := range cmds {
		cmd.SetErr(err)
	}
	return err
}

// transact sends commands in one round trip, with nobody else's in between.
func (s *Store) transact(ctx context.Context, cmds []goredis.Cmder) (err error) {
	if len(cmds) == 1 {
		err = s.client.Process(ctx, cmds[0])
	} else {
		_, err = s.client.TxPipelined(ctx, func(pipe goredis.Pipeliner) error { return pipe.BatchProcess(ctx, cmds...) })
	}
	if err != nil && unreachable(err) {
		return failAll(cmds, failure(err))
	}
	return err
}
