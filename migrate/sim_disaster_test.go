//go:build go1.25

package migrate_test

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

type simStore interface {
	adapter
	migrate.Versioned
	migrate.Stamper
	migrate.Cutter
}

// A disaster strikes one server, once.
type disaster string

const (
	emptied    disaster = "comes back empty"
	restored   disaster = "is restored from a backup"
	failedOver disaster = "fails over to its standby"
	hung       disaster = "hangs"
)

// A server is a node's address, behind which the store may be replaced.
type server struct {
	id         string
	stamps     bool
	replicates bool
	patches    bool
	unverified bool // passes every verification, which would stop some bad copies before they did harm
	wrap       func(*migrate.Memory) simStore
	harmed     atomic.Bool // it has been emptied of keys that it served

	mu        sync.Mutex
	current   *migrate.Memory
	wrapped   simStore
	standby   *migrate.Memory
	backups   []*migrate.Memory
	hungUntil time.Time
}

func (w *world) newServer(id string) *server {
	s := &server{
		id: id, patches: w.patches, stamps: w.disaster != "" && !w.stampless, replicates: w.disaster == failedOver && !w.hastyStandbys, unverified: w.weaken != nil,
		wrap: func(m *migrate.Memory) simStore {
			if w.weaken != nil {
				return w.weaken(forcible{m}, w.net)
			}
			return m
		},
	}
	s.replace(migrate.NewMemory())
	return s
}

func (s *server) replace(m *migrate.Memory) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current, s.wrapped = m, s.wrap(m)
}

func (s *server) memory() *migrate.Memory {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *server) store() simStore {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.wrapped
}

func (s *server) replicate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.standby = s.current.Clone()
}

func (s *server) hangsFor() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Until(s.hungUntil)
}

// An aftermath says what a disaster did by itself, for which nobody is to blame.
type aftermath struct {
	strikeAt int // the call after which it strikes
	victim   string
	age      int // of a backup, in calls

	struck    *server           // nil until then, or if nothing was lost
	destroyed map[string]bool   // keys of which the victim had the only good copy
	usurped   map[string]uint64 // keys that it serves as they once were, and under which epoch
	spoiled   map[uint64]bool   // moves whose source lost writes that the target may lack
}

func (w *world) lossKind() error {
	if w.struck != nil {
		return errLastCopy
	}
	return errWrongData
}

// usurps reports whether s serves key only because it has gone back in time.
func (w *world) usurps(s *server, key string) bool {
	if s != w.struck || len(w.usurped) == 0 {
		return false
	}
	epoch := w.fenceOf(s.memory(), key).Epoch
	if was, ok := w.usurped[key]; ok && epoch == was {
		return true
	}
	// A cut may have put the key in another slot that it usurps.
	return w.document().Layout.Locate(key) != s.id && slices.Contains(slices.Collect(maps.Values(w.usurped)), epoch)
}

func (w *world) watchForDisaster() {
	for _, move := range w.document().Moves {
		if move.Phase == topology.Committed && w.spoiled[move.Epoch] && !w.stampless {
			w.fail(errSpoiled, "move %d", move.Epoch)
		}
	}
	for key := range w.usurped {
		// A late request has begun its last move again, so that it serves as the source did.
		if w.fenceOf(w.struck.memory(), key) == (migrate.Fence{Epoch: w.fenceOf(w.net.ruin, key).Epoch, State: migrate.Tracking}) {
			w.destroyed[key] = true
		}
	}
	for key := range w.destroyed {
		if w.struck.harmed.Load() && w.fenceOf(w.struck.memory(), key).State.Admits() {
			w.fail(errMisled, "%s serves key %s as if it had no row", w.struck.id, key)
		}
	}
	if w.disaster == "" || w.strikeAt < 0 {
		return
	}
	s := w.servers[w.victim]
	if w.disaster == restored {
		s.backups = append(s.backups, s.memory().Clone())
	}
	if len(w.net.trace) < w.strikeAt {
		return
	}
	w.strikeAt = -1
	w.net.trace = append(w.net.trace, fmt.Sprint("*** ", s.id, " ", w.disaster))
	switch w.disaster {
	case emptied:
		w.strike(s, migrate.NewMemory())
	case restored:
		w.strike(s, s.backups[max(len(s.backups)-1-w.age, 0)])
	case failedOver:
		w.strike(s, s.standby)
	case hung:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.hungUntil = time.Now().Add(time.Duration(w.age)*10*tick + 5)
	}
}

func (w *world) strike(s *server, successor *migrate.Memory) {
	w.struck, w.net.ruin = s, s.memory()
	w.destroyed, w.usurped, w.spoiled = map[string]bool{}, map[string]uint64{}, map[uint64]bool{}
	for _, key := range simKeys {
		was, is := w.fenceOf(s.memory(), key), w.fenceOf(successor, key)
		move := w.moveOf(was.Epoch)
		frozen := was.State == migrate.Frozen && move != nil && move.From == s.id && move.Phase != topology.Committed
		sealed := frozen && w.fenceOf(w.servers[move.To].memory(), key) == was
		switch {
		case was.State.Admits(), frozen && (!sealed || move.Phase == topology.Aborted || is.Epoch == was.Epoch):
			// A standby that is waited for has every row that a move brought.
			w.destroyed[key] = w.disaster != failedOver || slices.Contains(busyKeys, key)
			w.spoiled[was.Epoch] = w.spoiled[was.Epoch] || was.State == migrate.Tracking && successor.Held()[key] != w.truth[key]
			if was.State.Admits() && w.disaster == emptied {
				s.harmed.Store(true)
			}
		case is.State.Admits():
			w.usurped[key] = is.Epoch
		}
	}
	s.replace(successor)
}

func (w *world) moveOf(epoch uint64) *topology.Move {
	for _, move := range w.document().Moves {
		if move.Epoch == epoch {
			return &move
		}
	}
	return nil
}

// checkSuccess runs when a plan has. Its mover must not have passed over a
// disaster that it could see, on a node that gave or took a key.
func (w *world) checkSuccess(p *process, plan *sharding.Plan) {
	if !p.sawHarm.Load() {
		return
	}
	for key := range w.destroyed {
		if from, to := plan.From.Locate(key), plan.To.Locate(key); from != to {
			w.fail(errMisled, "%s moved key %s from %s to %s, and reported success", p.name, key, from, to)
		}
	}
}

// mend does what Check says to.
func (w *world) mend(m *migrate.Mover) {
	if w.struck == nil || !w.isMember(w.struck.id) {
		return
	}
	_ = m.Recover(w.t.Context()) // it must do no harm
	problems, err := m.Check(w.t.Context(), nil)
	named := slices.ContainsFunc(problems, func(p migrate.Problem) bool { return p.Node == w.struck.id && p.Kind != migrate.KindStuck })
	if err != nil || w.struck.harmed.Load() && !named && w.lostServedKey() {
		w.fail(errMisled, "Check does not name %s: %v %v", w.struck.id, problems, err)
	}
	if len(problems) > 0 || w.holdsStrays(w.struck) {
		w.fumbleWriteOff()
		if err := m.WriteOff(w.t.Context(), w.struck.id); err != nil {
			w.fail(errDebris, "%v", err)
		}
	}
}

// fumbleWriteOff has two operators try at once, over the network. Either may
// crash, and a third recovers meanwhile.
func (w *world) fumbleWriteOff() {
	for _, name := range []string{"mourner A", "mourner B", "recoverer"} {
		p := &process{name: name, net: w.net, mover: true, crashAt: 1 + w.net.random.IntN(40), crashFate: requestLost + fate(w.net.random.IntN(3))}
		m, wait := w.remoteMover(p, migrate.Config{}), tick*time.Duration(w.net.random.IntN(40))+tick/2
		w.net.spawn(func() {
			if time.Sleep(wait); name == "recoverer" {
				_ = m.Recover(w.t.Context())
			} else {
				_ = m.WriteOff(w.t.Context(), w.struck.id)
			}
		})
	}
	w.net.run(func() {})
}

func (w *world) lostServedKey() bool {
	layout := w.document().Layout
	return slices.ContainsFunc(steadyKeys, func(key string) bool {
		return w.servers[layout.Locate(key)].memory().Held()[key] == ""
	})
}

func (w *world) holdsStrays(s *server) bool {
	for key := range s.memory().Held() {
		if w.document().Layout.Locate(key) != s.id {
			return true
		}
	}
	return false
}
