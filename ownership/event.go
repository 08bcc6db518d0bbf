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
	Joined    EventKind = "joined"    // at first, and afresh after peers gave this instance up
	Left      EventKind = "left"      // for good; Err is ErrLeft or ErrEvicted
	Suspended EventKind = "suspended" // time ran out without a renewal, so nothing is served
	Resumed   EventKind = "resumed"   // a renewal succeeded after all
	Expired   EventKind = "expired"   // this instance removed Peer, which was silent for its TTL
	Warmed    EventKind = "warmed"    // Warm returned, for a slot that Peer served
	Opened    EventKind = "opened"    // Open or Resume returned
	Closed    EventKind = "closed"    // a state was closed; Err matches ErrLost if the grant had run out
	Failed    EventKind = "failed"    // reading or writing the store, or measuring load; it is tried again
)

// An Event is something that happened to one member.
type Event struct {
	Kind  EventKind
	Grant Grant         // its Token is 0 unless the event is about one slot
	Peer  sharding.Node // for Expired and Warmed
	Took  time.Duration // for Warmed, Opened and Closed
	Err   error
}

func (e Event) log(logger *slog.Logger) {
	level := slog.LevelInfo
	var attrs []slog.Attr
	if e.Grant.Token != 0 {
		level = slog.LevelDebug
		attrs = append(attrs, slog.Int("slot", e.Grant.Slot), slog.Uint64("token", e.Grant.Token), slog.Duration("took", e.Took))
	}
	if e.Peer.ID != "" {
		attrs = append(attrs, slog.String("peer", e.Peer.ID))
	}
	if e.Err != nil {
		attrs = append(attrs, slog.Any("error", e.Err))
	}
	if e.Kind == Suspended || e.Kind == Expired || e.Err != nil && e.Err != ErrLeft { //nolint:errorlint // never wrapped here
		level = slog.LevelWarn
	}
	logger.LogAttrs(context.Background(), level, "ownership: "+string(e.Kind), attrs...)
}
