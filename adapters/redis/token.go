package redis

import (
	"context"
	"fmt"
	"slices"
	"sync"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding/ownership"
)

var (
	tokenSource = oneLine(lua("token", "command"))
	// collector lends its pipelines, which could not send a command unchecked.
	collector = sync.OnceValue(newOfflineClient)
)

// CheckToken sends the commands that queue adds, as one transaction, unless a
// later owner of the slot has called it with the same key. Then it sends none,
// and fails with [ownership.ErrStaleToken]. Call it for each write, and in Open
// before reading the slot's state; queue may be nil, and may add no scripts.
//
// key is a hash of each slot's highest token, so each group needs its own, and
// nothing is set up beforehand. client is a plain client or a
// [Tx]. With a Tx, give key the hash tag of the data, so that they move together.
func CheckToken(ctx context.Context, client goredis.Cmdable, key string, g ownership.Grant, queue func(goredis.Pipeliner) error) error {
	if g.Token == 0 || g.Token > 1<<53 {
		return fmt.Errorf("%w: token %d was never granted", ownership.ErrInvalid, g.Token)
	}
	queued := collector().Pipeline()
	if queue != nil {
		if err := queue(queued); err != nil {
			return err
		}
	}
	if queued.Len() == 0 {
		queued.Exists(ctx, key)
	}
	var checked []goredis.Cmder
	for _, cmd := range queued.Cmds() {
		if isScript(cmd.Name()) || len(cmd.Args()) > maxArgs {
			return failAll(queued.Cmds(), fmt.Errorf("%w: %q is a script, or has over %d arguments", ErrUnsupported, cmd.Name(), maxArgs))
		}
		checked = append(checked, &tokenCmd{cmd, slices.Concat([]any{"eval", tokenSource, 1, key}, cmd.Args(), []any{g.Slot, g.Token})})
	}
	_, err := client.TxPipelined(ctx, func(pipe goredis.Pipeliner) error { return pipe.BatchProcess(ctx, checked...) })
	if stale := refusal(err); stale != nil {
		return failAll(checked, stale)
	}
	return err
}

// A tokenCmd is sent as a script, and its reply is parsed by the command it wraps.
type tokenCmd struct {
	goredis.Cmder
	args []any
}

func (c *tokenCmd) Name() string { return "eval" }
func (c *tokenCmd) Args() []any  { return c.args }
