package redis

import (
	"context"

	goredis "github.com/redis/go-redis/v9"
)

// largeValue is the size from which copying a value through Lua costs more than a transaction.
const largeValue = 8 << 10

// sendGet sends a GET beside the fence's check rather than inside it, if the store's last
// GET had a large value. It reports whether that was admitted. A write could not go this
// way, because a transaction goes on after one of its commands has failed.
func (g *guard) sendGet(ctx context.Context, get *goredis.StringCmd, sampled bool) bool {
	if !g.store.largeGets.Load() {
		return false
	}
	check, err := g.wrap(ctx, goredis.NewIntCmd(ctx, "exists", get.Args()[1]), sampled)
	if err != nil {
		return false
	}
	_ = g.store.transact(ctx, []goredis.Cmder{check, get}) // each has its own error
	if check.Err() != nil {
		get.SetVal("")
		get.SetErr(nil)
	}
	return check.Err() == nil
}

// soleGet returns an operation's only command if that is a GET.
func soleGet(cmds []goredis.Cmder) *goredis.StringCmd {
	if get, ok := cmds[0].(*goredis.StringCmd); ok && len(cmds) == 1 && get.Name() == "get" && len(get.Args()) == 2 {
		return get
	}
	return nil
}

func (s *Store) noteGet(get *goredis.StringCmd) {
	if large := len(get.Val()) >= largeValue; get.Err() == nil && large != s.largeGets.Load() {
		s.largeGets.Store(large)
	}
}
