package transfer

import (
	"context"
	"maps"

	"github.com/sharding/sharding/migrate/protocol"
)

// carryTokens raises the target's fencing tokens to the source's. It writes only
// those that are behind, since a write waits for the transactions of the token's owner.
func (t *transfer) carryTokens(ctx context.Context) error {
	if t.source.TokenKeeper == nil || t.target.TokenKeeper == nil {
		return nil
	}
	var ahead map[protocol.OwnedSlot]int64
	err := t.source.Call(ctx, "reading its tokens", func(ctx context.Context) (err error) {
		ahead, err = t.source.TokenKeeper.Tokens(ctx)
		return err
	})
	if err != nil || ahead == nil {
		return err
	}
	return t.target.LongCall(ctx, "raising its tokens", func(ctx context.Context) error {
		has, err := t.target.TokenKeeper.Tokens(ctx)
		maps.DeleteFunc(ahead, func(slot protocol.OwnedSlot, token int64) bool { return has[slot] >= token })
		if err != nil || has != nil && len(ahead) == 0 {
			return err
		}
		return t.target.TokenKeeper.RaiseTokens(ctx, ahead)
	})
}
