//go:build go1.25

package migrate_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// giving returns a plan that gives a node the first quarter of the slots.
func (f *fleet) giving(id string) *sharding.Plan {
	to, err := f.layout().Assign(sharding.SlotRange{First: 0, Last: testSlots/4 - 1, Owners: []string{id}})
	require.NoError(f.t, err)
	return &sharding.Plan{From: f.layout(), To: to}
}

// Check names both nodes, so an operator writes off both, in either order.
func TestWriteOffKeepsTheOnlyCopy(t *testing.T) {
	for name, strand := range map[string]func(*fleet){
		"every node is restored from before a move": func(f *fleet) {
			a, b := f.store("a").Clone(), f.store("b").Clone()
			require.NoError(f.t, f.mover(migrate.Config{}, nil).Run(f.t.Context(), f.giving("b")))
			f.restore("a", a)
			f.restore("b", b)
		},
		"every node is restored from within a freeze": func(f *fleet) {
			var a, b *migrate.Memory
			backUp := before("b frozen", func() { a, b = f.store("a").Clone(), f.store("b").Clone() })
			require.NoError(f.t, f.mover(migrate.Config{}, backUp).Run(f.t.Context(), f.giving("b")))
			f.restore("a", a)
			f.restore("b", b)
		},
	} {
		for _, order := range [][]string{{"b", "a"}, {"a", "b", "a"}} {
			inBubble(t, name+", from "+order[0], func(t *testing.T) {
				f := newFleet(t, 200, "a", "b")
				first := f.layout()
				strand(f)
				var err error
				for _, id := range order {
					err = f.mover(migrate.Config{}, nil).WriteOff(t.Context(), id)
				}
				require.NoError(t, err)
				f.requireAt(first)
				require.Empty(t, f.check(nil))
			})
		}
	}
}

func TestWriteOffPrefersAnOldCopyToAPurgedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 100, "a")
		plan := f.plan("b")
		var backup *migrate.Memory
		restore := func(call string, next func() error) error {
			if call == "b frozen" {
				backup = f.store("b").Clone()
			}
			if err := next(); call != "a purge" {
				return err
			}
			return errBroken
		}
		require.ErrorIs(t, f.mover(migrate.Config{}, restore).Run(t.Context(), plan), errBroken)
		f.restore("b", backup)
		require.NoError(t, f.mover(migrate.Config{}, nil).WriteOff(t.Context(), "b"))
		f.requireAt(plan.To)
	})
}

func TestWrittenOffDiskIsNoticedIfItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 100, "a")
		disk := f.store("a").Clone()
		f.store("a").Empty()
		require.NoError(t, f.mover(migrate.Config{}, nil).WriteOff(t.Context(), "a"))
		f.put("key1", "written since")
		f.restore("a", disk)
		require.Equal(t, []string{"rewound a 0"}, f.check(nil))
	})
}
