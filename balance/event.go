package balance

import (
	"context"
	"log/slog"

	"github.com/sharding/sharding"
)

// An EventKind names something that happened in a [Pool].
type EventKind string

// The kinds of event.
const (
	EventJoined       EventKind = "joined"        // Node was added, or has a new Addr
	EventLeft         EventKind = "left"          // Node was removed
	EventEjected      EventKind = "ejected"       // Node failed with Err, or was marked down
	EventReturned     EventKind = "returned"      // Node is up again
	EventDiverted     EventKind = "diverted"      // a call went to Node, as its owner was full or down
	EventRetried      EventKind = "retried"       // a call failed on Node with Err, and goes to another
	EventLookupFailed EventKind = "lookup_failed" // the source gave Err, and the last list stays
)

// An Event is something that happened in a [Pool]. It never holds a key.
type Event struct {
	Kind EventKind
	Node sharding.Node
	Err  error
}

func (p *Pool) emit(e Event) {
	if p.cfg.Logger != nil {
		e.log(p.cfg.Logger)
	}
	if p.cfg.OnEvent != nil {
		p.cfg.OnEvent(e)
	}
}

func (e Event) log(logger *slog.Logger) {
	ctx, level := context.Background(), slog.LevelInfo
	switch e.Kind {
	case EventEjected, EventLookupFailed:
		level = slog.LevelWarn
	case EventDiverted, EventRetried:
		level = slog.LevelDebug
	}
	if !logger.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{slog.String("kind", string(e.Kind))}
	if e.Node.ID != "" {
		attrs = append(attrs, slog.String("node", e.Node.ID), slog.String("addr", e.Node.Addr))
	}
	if e.Err != nil {
		attrs = append(attrs, slog.Any("error", e.Err))
	}
	logger.LogAttrs(ctx, level, "pool event", attrs...)
}
