package ormtest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/shardsql"
)

// A tenant has one client, which remembers what it was told had been written.
type tenant struct {
	org    int64
	notes  []note
	random *rand.Rand
}

// newTenants returns those of each app.
func newTenants(t *testing.T, apps int) [][]*tenant {
	seed, tenants := seeded.Seed(t), make([][]*tenant, apps)
	for i := range apps * orgsPerApp {
		tenants[i%apps] = append(tenants[i%apps], &tenant{org: int64(i + 1), random: rand.New(rand.NewPCG(seed, uint64(i)))})
	}
	return tenants
}

func (t *tenant) key(ctx context.Context) context.Context {
	return shardsql.WithKey(ctx, fmt.Sprint(t.org))
}

// visit adds a note, edits one and reads them all. A write that was lost, or
// made twice, shows in the notes or in their numbers.
func (t *tenant) visit(ctx context.Context, a app) error {
	added := note{OrgID: t.org, ID: int64(len(t.notes) + 1), Body: "new"}
	if id, err := a.addNote(ctx, t.org, added.Body); err != nil || id != added.ID {
		return fmt.Errorf("%T: adding %v gave %d: %w", a, added, id, err)
	}
	t.notes = append(t.notes, added)
	edited := &t.notes[t.random.IntN(len(t.notes))]
	edited.Body = fmt.Sprint("edit ", len(t.notes))
	if changed, err := a.editNote(ctx, *edited); err != nil || changed != 1 {
		return fmt.Errorf("%T: editing %v changed %d: %w", a, *edited, changed, err)
	}
	return t.check(ctx, a)
}

func (t *tenant) check(ctx context.Context, a app) error {
	if notes, err := a.listNotes(ctx, t.org); err != nil || !slices.Equal(notes, t.notes) {
		return fmt.Errorf("%T: have %v, want %v: %w", a, notes, t.notes, err)
	}
	return nil
}

// traffic is a client for each app, which visits its tenants in turn.
type traffic struct {
	group   *errgroup.Group
	failed  context.Context
	stopped atomic.Bool
	visits  atomic.Int64
}

func startTraffic(t *testing.T, apps []app, tenants [][]*tenant) *traffic {
	tr := new(traffic)
	tr.group, tr.failed = errgroup.WithContext(t.Context())
	for i, a := range apps {
		tr.group.Go(func() error {
			for turn := 0; !tr.stopped.Load(); turn++ {
				tenant := tenants[i][turn%orgsPerApp]
				if err := tenant.visit(tenant.key(tr.failed), a); err != nil {
					return err
				}
				tr.visits.Add(1)
			}
			return nil
		})
	}
	return tr
}

func (tr *traffic) stop() error {
	tr.stopped.Store(true)
	return tr.group.Wait()
}

// await fails at once if a request does.
func (tr *traffic) await(t *testing.T, condition func() bool) {
	require.Eventually(t, func() bool { return tr.failed.Err() != nil || condition() }, time.Minute, 5*time.Millisecond)
	require.NoError(t, context.Cause(tr.failed))
}
