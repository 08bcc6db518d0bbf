package hotkeys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
)

// A leader edits the table for the fleet.
type leader struct {
	store      topology.Store
	cfg        Config
	controller *sharding.SaltController
	version    uint64 // of the table that it last saw or saved
	savedIn    uint64 // the version of the document that it last saved
	cooled     map[string]time.Time
}

func newLeader(store topology.Store, cfg Config) (l *leader, err error) {
	if cfg.Controller.Now == nil {
		cfg.Controller.Now = time.Now
	}
	l = &leader{store: store, cfg: cfg}
	return l, l.forget()
}

// forget restarts every timer, which only delays edits.
func (l *leader) forget() (err error) {
	l.cooled = nil
	l.controller, err = sharding.NewSaltController(l.cfg.Controller, l.save)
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
		l.version, l.savedIn = to.Version(), saved.Version
	}
	return err
}

func (l *leader) step(ctx context.Context, doc topology.Document, report sharding.HotReport) error {
	switch version := doc.Salts.Version(); {
	case doc.Version < l.savedIn: // its own edit has yet to come round
		return nil
	case version != l.version: // another's edits may have ended where they began, which no timer would show
		l.version = version
		if err := l.forget(); err != nil {
			return err
		}
	}
	salts, err := l.controller.Step(ctx, doc.Salts, doc.Layout, report)
	if l.cfg.Retire != nil {
		err = errors.Join(err, l.retire(ctx, salts))
	}
	return err
}

// retire waits until every instance has had time to load the cooled table.
func (l *leader) retire(ctx context.Context, salts *sharding.Salts) (err error) {
	now, next, cooled := l.cfg.Controller.Now(), salts, map[string]time.Time{}
	for key := range salts.Cooled() {
		since, ok := l.cooled[key]
		if !ok {
			since = now
		}
		cooled[key] = since
		if now.Sub(since) >= cmp.Or(l.cfg.Controller.Settle, 30*time.Second) && l.cfg.Retire(key) {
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
