package ownership

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sharding/sharding"
)

// FollowerConfig configures a [Follower]. The zero value works.
type FollowerConfig struct {
	// TTL is that of the members, and sets how often the table is read; 0 means
	// 10 seconds.
	TTL time.Duration
	// OnError is told when the table cannot be read, and the last one then stays in
	// use. It also hears why a request could not be forwarded, from any goroutine.
	OnError func(error)
}

// A Follower knows the owners of a group without being a member. What it says may
// be a moment out of date, which the instance that it names will notice.
type Follower struct {
	view    *view
	onError func(error)
	stop    context.CancelFunc
	done    sync.WaitGroup
}

// Follow reads the table within ctx, and then keeps it current until
// [Follower.Close]. The group need not exist yet.
func Follow(ctx context.Context, store Store, cfg FollowerConfig) (*Follower, error) {
	if store == nil {
		return nil, errNoStore
	}
	ttl := cmp.Or(cfg.TTL, defaultTTL)
	if err := checkTTL(ttl); err != nil {
		return nil, err
	}
	v := newView(store, systemClock(), timingFor(ttl, 0), func(*table) {})
	if err := v.reread(ctx); err != nil {
		return nil, fmt.Errorf("ownership: following: %w", err)
	}
	f := &Follower{view: v, onError: cfg.OnError}
	if f.onError == nil {
		f.onError = func(error) {}
	}
	ctx, f.stop = context.WithCancel(context.WithoutCancel(ctx))
	spawn(&f.done, func() { v.listen(ctx) })
	spawn(&f.done, func() {
		for v.clock.sleep(ctx, v.idle(), v.hint) {
			if err := v.call(ctx, v.reread); err != nil && ctx.Err() == nil {
				f.onError(err)
			}
		}
	})
	return f, nil
}

// Owner returns the member that was granted a key, or false if none was.
func (f *Follower) Owner(key string) (sharding.Node, bool) {
	owner := f.locate(key)
	return owner.Owner, owner.token != 0
}

func (f *Follower) locate(key string) NotOwnerError {
	t := f.view.table.Load()
	if len(t.slots) == 0 {
		return NotOwnerError{}
	}
	slot := Slot(key, len(t.slots))
	return *t.elsewhere(slot, t.slots[slot].owner)
}

// Close stops following.
func (f *Follower) Close() {
	f.stop()
	f.done.Wait()
}
