package hotkeys

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
)

// A leader edits the table for the fleet.
type leader struct {
	*Fleet
	controller *sharding.SaltController
	version    uint64                 // of the table that it last saw or saved
	savedIn    uint64                 // the version of the document that it last saved
	published  map[uint64]publication // by table version, until every reader has loaded it
	cooled     map[string]cooling

	// Of the step under way.
	readers    readers
	waitingFor map[string]bool
	expired    map[reader]bool
}

// A publication is when a table was first seen in the store, and in which document.
type publication struct {
	at       time.Time
	document uint64
}

// A cooling is when a key was first seen cooled, and in which table.
type cooling struct {
	at      time.Time
	version uint64
}

func newLeader(f *Fleet) (*leader, error) {
	l := &leader{Fleet: f}
	return l, l.reset()
}

// reset restarts every timer, which only delays edits.
func (l *leader) reset() (err error) {
	l.cooled, l.published = nil, map[uint64]publication{}
	cfg := l.cfg.Controller
	cfg.Loaded = l.loaded
	l.controller, err = sharding.NewSaltController(cfg, l.save)
	return err
}

func (l *leader) save(ctx context.Context, from, to *sharding.Salts) error {
	saved, err := topology.Update(ctx, l.store, func(doc topology.Document) (topology.Document, error) {
		if doc.Salts.Version() != from.Version() {
			return doc, fmt.Errorf("%w: the table has been edited meanwhile", topology.ErrConflict)
		}
		doc.Salts = to
		return doc, nil
	})
	if err == nil {
		l.savedIn = saved.Version
		l.see(saved)
	}
	return err
}

func (l *leader) see(doc topology.Document) {
	l.version = doc.Salts.Version()
	l.published[l.version] = publication{l.cfg.Controller.Now(), doc.Version}
}

func (l *leader) step(ctx context.Context, doc topology.Document, report sharding.HotReport) (err error) {
	switch {
	case doc.Version < l.savedIn: // the follower has yet to see this leader's own edit
		return nil
	case doc.Salts.Version() != l.version || len(l.published) == 0:
		// Someone else may have cooled a key and prepared it again, which no timer would show.
		if err := l.reset(); err != nil {
			return err
		}
		l.see(doc)
	}
	l.waitingFor, l.expired = map[string]bool{}, map[reader]bool{}
	if hasKeys(doc) {
		if err := l.readReaders(ctx); err != nil {
			return err
		}
	}
	salts, err := l.controller.Step(ctx, doc.Salts, doc.Layout, report)
	if l.cfg.Retire != nil {
		err = errors.Join(err, l.retire(ctx, salts))
	}
	if ids := slices.Sorted(maps.Keys(l.waitingFor)); len(ids) > 0 {
		err = errors.Join(err, fmt.Errorf("waiting for %d instances to load the table, among them %q; if they have exited, call hotkeys.Forget",
			len(ids), ids[:min(len(ids), 10)]))
	}
	if len(l.expired) > 0 {
		_, failure := editNote(ctx, l.notes, readersNote, func(note *readers) bool {
			return note.remove(func(r reader) bool { return l.expired[r] })
		})
		err = errors.Join(err, failure)
	}
	return err
}

func (l *leader) readReaders(ctx context.Context) (err error) {
	if l.readers, err = editNote(ctx, l.notes, readersNote, func(*readers) bool { return false }); err != nil {
		return err
	}
	maps.DeleteFunc(l.published, func(version uint64, p publication) bool {
		return version != l.version && !slices.ContainsFunc(l.readers.Readers, func(r reader) bool { return r.Loaded < p.document })
	})
	return nil
}

// loaded reports whether no instance can still be using a table before that version.
func (l *leader) loaded(version uint64) bool {
	p, all, strict := l.published[version], true, l.readers.anyUnchecked()
	for _, r := range l.readers.Readers {
		switch {
		case r.Loaded >= p.document:
		case !strict && l.cfg.Controller.Now().Sub(p.at) >= r.Settle: // its CurrentSalts fails by now
			l.expired[r] = true
		default:
			l.waitingFor[r.ID], all = true, false
		}
	}
	return all
}

// retire waits until no instance can be writing a cooled key's salted keys.
func (l *leader) retire(ctx context.Context, salts *sharding.Salts) (err error) {
	now, next, cooled := l.cfg.Controller.Now(), salts, map[string]cooling{}
	for key := range salts.Cooled() {
		c, ok := l.cooled[key]
		if !ok {
			c = cooling{now, salts.Version()}
		}
		cooled[key] = c
		if now.Sub(c.at) >= l.cfg.Controller.Settle && l.loaded(c.version) && l.cfg.Retire(key) {
			if next, err = next.Retire(key); err != nil {
				return err
			}
		}
	}
	if l.cooled = cooled; next == salts {
		return nil
	}
	return l.save(ctx, salts, next)
}
