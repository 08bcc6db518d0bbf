package redis

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/ownership"
)

// await returns the result of a command of the store's own, or ctx's error as
// soon as it ends. By itself, go-redis notices a deadline and no cancellation.
func await[T any](ctx context.Context, send func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := send()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		if deadline, ok := ctx.Deadline(); r.err == nil || !ok || time.Now().Before(deadline) {
			return r.value, failure(r.err)
		}
		<-ctx.Done() // the connection's deadline passed a moment before the context's
	case <-ctx.Done():
	}
	var none T
	return none, fmt.Errorf("redis: %w", ctx.Err())
}

// eval runs one of the store's scripts on a server that has been checked.
func (s *Store) eval(ctx context.Context, script *goredis.Script, keys []string, args ...any) *goredis.Cmd {
	cmd := goredis.NewCmd(ctx)
	_, err := s.commands(ctx)
	if err == nil {
		var reply any
		reply, err = await(ctx, func() (any, error) { return script.Run(ctx, s.client, keys, args...).Result() })
		cmd.SetVal(reply)
	}
	cmd.SetErr(err)
	return cmd
}

var refusals = map[string]error{
	"SHARDING_FENCED":   migrate.ErrFenced,
	"SHARDING_SCHEME":   migrate.ErrScheme,
	"SHARDING_MISMATCH": migrate.ErrMismatch,
	"SHARDING_UPGRADE":  migrate.ErrNeedsUpgrade,
	"SHARDING_TOKEN":    ownership.ErrStaleToken,
	"SHARDING_FORMAT":   ErrFormat,
}

// refusal returns the error that err stands for if one of the store's scripts
// refused to run, and otherwise nil.
func refusal(err error) error {
	if err == nil {
		return nil
	}
	code, detail, _ := strings.Cut(err.Error(), " ")
	if sentinel, ok := refusals[code]; ok {
		return fmt.Errorf("%w: %s", sentinel, detail)
	}
	return nil
}

// failure wraps the error, if any, of a command of the store's own.
func failure(err error) error {
	switch refused := refusal(err); {
	case refused != nil || err == nil:
		return refused
	case unreachable(err):
		return fmt.Errorf("%w: %w", migrate.ErrUnreachable, err)
	}
	return fmt.Errorf("redis: %w", err)
}

// unreachable reports whether go-redis's error means that the server is down,
// cut off, or still loading its data.
func unreachable(err error) bool {
	var broken *net.OpError
	return errors.As(err, &broken) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		goredis.HasErrorPrefix(err, "LOADING ")
}

// answered reports whether err is the server's own reply, as to a forbidden command.
func answered(err error) bool {
	var reply goredis.Error
	return errors.As(err, &reply) && !unreachable(err)
}
