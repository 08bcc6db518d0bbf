package discover

import (
	"context"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/topology"
)

// Topology follows the layout of the document in store. The pool uses that
// layout as it is, in place of what its own config would build.
func Topology(store topology.Store) balance.Source {
	return func(ctx context.Context, report func(balance.Lookup)) {
		follower, err := topology.NewFollower(ctx, store, topology.FollowerConfig[struct{}]{
			Open:     func(sharding.Node) (struct{}, error) { return struct{}{}, nil },
			OnChange: func(doc topology.Document) { report(balance.Lookup{Layout: doc.Layout}) },
			OnError:  func(err error) { report(balance.Lookup{Err: err}) },
		})
		if err != nil {
			report(balance.Lookup{Err: err})
			return
		}
		defer follower.Close()
		<-ctx.Done()
	}
}
