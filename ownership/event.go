package ownership

import (
	"context"
	"log/slog"
	"time"

	"github.com/sharding/sharding"
)

// An EventKind says what happened. Later releases may add kinds.
type EventKind string

// The kinds of event.
const (
	EventJoined    EventKind = "joined"    // at first, and afresh after peers gave this instance up
	EventLeft      EventKind = "left"      // for good; Err is ErrLeft or ErrEvicted
	EventSuspended EventKind = "suspended" // time ran out without a renewal, so nothing is served
	EventResumed   EventKind = "resumed"   // a renewal succeeded after all
	EventExpired   EventKind = "expired"   // this instance removed Peer, which was silent for its TTL
	EventWarmed    EventKind = "warmed"    // Warm returned, for a slot that Peer served
	EventOpened    EventKind = "opened"    // Open or Resume returned
	EventClosed    EventKind = "closed"    // a state was closed; Err matches ErrLost if the grant had run out
	EventFailed    EventKind = "failed"    // using the store, measuring load, forwarding, or waiting for a call; it goes on trying
)

// An Event is something that happened to one member.
type Event struct {
	Kind    EventKind
	Grant   Grant         // its Token is 0 unless the event is about one slot
	Peer    sharding.Node // for EventExpired and EventWarmed
	Elapsed time.Duration // in the callback, for EventWarmed, EventOpened and EventClosed
	Err     error
}

func (e Event) log(logger *slog.Logger) {
	level := slog.LevelInfo
	var attrs []slog.Attr
	if e.Grant.Token != 0 {
		level = slog.LevelDebug
		attrs = append(attrs, slog.Int("slot", e.Grant.Slot), slog.Uint64("token", e.Grant.Token), slog.Duration("elapsed", e.Elapsed))
	}
	if e.Peer.ID != "" {
		attrs = append(attrs, slog.String("peer", e.Peer.ID))
	}
	if e.Err != nil {
		attrs = append(attrs, slog.Any("error", e.Err))
	}
	if e.Kind == EventSuspended || e.Kind == EventExpired || e.Err != nil && e.Err != ErrLeft { //nolint:errorlint // never wrapped here
		level = slog.LevelWarn
	}
	logger.LogAttrs(context.Background(), level, "ownership: "+string(e.Kind), attrs...)
}
