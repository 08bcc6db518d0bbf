//go:build go1.25

package migrate_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// downgrade gives the cluster a document of format 1.
func (f *fleet) downgrade() {
	doc := f.document()
	doc.Version, doc.Fencing = doc.Version+1, nil
	require.NoError(f.t, f.topo.CompareAndSwap(f.t.Context(), doc))
}

func TestOnlyUpgradeTakesAnOlderFormat(t *testing.T) {
	for name, age := range map[string]func(*fleet){
		"topology": (*fleet).downgrade,
		"store":    func(f *fleet) { f.set("a", func(c *condition) { c.old = true }) },
	} {
		inBubble(t, name, func(t *testing.T) {
			f := newFleet(t, 100, "a")
			age(f)
			ctx, m, version := t.Context(), f.mover(migrate.Config{}, nil), f.document().Version
			refusals := []error{m.Init(ctx, f.layout()), m.Run(ctx, f.plan("b")), m.Recover(ctx), m.WriteOff(ctx, "a")}
			if name == "topology" {
				client := f.connect(f.topo)
				refusals = append(refusals, client.Err(), client.Do(ctx, "key1", nothing))
			}
			for _, err := range refusals {
				require.ErrorIs(t, err, migrate.ErrNeedsUpgrade)
				require.ErrorContains(t, err, "shardctl upgrade")
			}
			require.Equal(t, version, f.document().Version)

			for range 2 {
				require.NoError(t, m.Upgrade(ctx))
			}
			require.NoError(t, m.Run(ctx, f.plan("a", "b")))
			f.requireIntact()
		})
	}
}

// A mover of format 1 may have committed a move without sealing its copy.
func TestUpgradeSealsOnlyAWholeCopy(t *testing.T) {
	for name, whole := range map[string]bool{"whole": true, "short": false} {
		inBubble(t, name, func(t *testing.T) {
			f := newFleet(t, 100, "a")
			plan, dead := f.plan("b"), dieAt("b serving")
			unsealed := func(call string, next func() error) error {
				if call == "b frozen" {
					return nil
				}
				return dead(call, next)
			}
			require.Error(t, f.mover(migrate.Config{}, unsealed).Run(t.Context(), plan))
			f.downgrade()
			m := f.mover(migrate.Config{}, nil)
			if whole {
				require.NoError(t, m.Upgrade(t.Context()))
				require.Equal(t, f.want, f.store("b").Held())
				f.requireIntact()
				return
			}
			f.bypass("b", func(tx *migrate.MemoryTx) error { return tx.Delete("key1") })
			require.ErrorIs(t, m.Upgrade(t.Context()), migrate.ErrUnprepared)
			require.NoError(t, m.WriteOff(t.Context(), "b"))
			require.Equal(t, f.want, f.store("a").Held())
			f.requireIntact()
		})
	}
}

func TestUpgradeFinishesAnInterruptedInit(t *testing.T) {
	c, layout := emptyCluster(t), newLayout(t, "a", "b")
	require.NoError(t, c.topo.CompareAndSwap(t.Context(), topology.Document{Version: 1, Layout: layout}))
	require.NoError(t, c.mover(migrate.Config{}, nil).Upgrade(t.Context()))
	c.requireAt(layout)
}
