package ownership

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/bits"
	"time"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/secret"
)

// The limits keep the table within what etcd takes in one request.
const (
	maxSlots = 1 << 14
	maxText  = 255
)

const (
	defaultTTL = 10 * time.Second
	minTTL     = 10 * time.Millisecond
	maxTTL     = 24 * time.Hour
)

// A Grant is the right to run the keys of one slot.
type Grant struct {
	Slot int
	// Token rises with every change of the slot's owner. Storage that refuses a
	// token lower than one it has seen is safe from an owner that was paused.
	Token uint64
}

// Slot returns a key's slot in a group of that many slots, which must be positive.
// Open needs it to tell which keys are its grant's.
func Slot(key string, slots int) int {
	hash, n := xxhash.Sum64String(key), uint64(slots)
	if bits.OnesCount64(n) == 1 { // spares Do a division
		return int(hash & (n - 1))
	}
	return int(hash % n)
}

// Config configures a [Member] whose slots each have a state S. Self and Open are
// required. A panic in Open, Warm, Resume, Close or Load counts as its error.
type Config[S any] struct {
	// Self is this instance. Addr is where [Member.Handler] listens, as host:port
	// or a URL without a path, and Weight sets its share of the slots or the load.
	Self sharding.Node
	// Slots is the same for all members and never changes: up to 16,384, and 0
	// means 256. Allow ten or more for each instance.
	Slots int
	// TTL is how long this instance may be silent before its slots are taken
	// over: from 10 ms to 24 hours, and 0 means 10 seconds. A call to the store gets half of it.
	TTL time.Duration
	// Grace is how long a call may go on after it was told that its slot is to move;
	// 0 means 30 seconds for a call of Do, and the TTL for a request. A request's
	// context then ends. An instance that is leaving also stops serving the slot,
	// and ends Open's context.
	Grace time.Duration

	// Open builds a slot's state, once the previous owner has closed it or run out
	// of time. ctx ends with the grant. After an error it is tried again.
	Open func(ctx context.Context, g Grant) (S, error)
	// Close releases what Open built, after the last call of Do has returned. The
	// next owner waits for it. If ctx has ended the grant is lost: save nothing.
	Close func(ctx context.Context, g Grant, state S) error
	// Warm prepares for a slot that from still serves, and must change nothing.
	// ctx ends with the grant, even if Open is never reached. After an error the
	// handoff goes on cold.
	Warm func(ctx context.Context, g Grant, from sharding.Node) error
	// Resume, if set, keeps states through an outage of the store. It is called in
	// place of Close and Open when nobody else had the slot meanwhile. ctx replaces
	// that of Open, which ended when time ran out.
	Resume func(ctx context.Context, g Grant, state S) error
	// Concurrency is how many slots may be warmed at once, how many opened and how
	// many closed; 0 means 16.
	Concurrency int

	// Load, if set, has slots balanced by load. It is called once in each TTL, as
	// if by Do, and returns a level or the work done since its last call, in any
	// unit. The members must then share one TTL.
	Load func(g Grant, state S) float64
	// Release names this build. During a deploy, slots that must move go to the
	// new release, and the others stay put.
	Release string

	// OnEvent is called from several goroutines at once, and must be quick.
	OnEvent func(Event)
	// Logger is told of the same events, those of single slots at debug level.
	Logger *slog.Logger
}

func (c Config[S]) checked() (Config[S], error) {
	c.Slots, c.TTL, c.Concurrency = cmp.Or(c.Slots, 256), cmp.Or(c.TTL, defaultTTL), cmp.Or(c.Concurrency, 16)
	switch {
	case c.Open == nil:
		return c, fmt.Errorf("%w config: Open is nil", ErrInvalid)
	case c.Slots < 0 || c.Slots > maxSlots:
		return c, fmt.Errorf("%w config: %d Slots, outside 1 to %d", ErrInvalid, c.Slots, maxSlots)
	case c.Grace < 0:
		return c, fmt.Errorf("%w config: Grace %v is negative", ErrInvalid, c.Grace)
	case c.Concurrency < 0:
		return c, fmt.Errorf("%w config: Concurrency %d is negative", ErrInvalid, c.Concurrency)
	}
	if err := checkIdentity(c.Self, c.Release); err != nil {
		return c, fmt.Errorf("%w config: %w", ErrInvalid, err)
	}
	if err := secret.CheckNodes([]sharding.Node{c.Self}, nil); err != nil {
		return c, fmt.Errorf("%w config: %w", ErrInvalid, err)
	}
	return c, checkTTL(c.TTL)
}

func checkTTL(ttl time.Duration) error {
	if ttl < minTTL || ttl > maxTTL {
		return fmt.Errorf("%w config: TTL %v is outside %v to %v", ErrInvalid, ttl, minTTL, maxTTL)
	}
	return nil
}

func checkIdentity(node sharding.Node, release string) error {
	for _, text := range []string{node.ID, node.Addr, node.Zone, release} {
		if len(text) > maxText || !utf8.ValidString(text) {
			return fmt.Errorf("%.40q is not UTF-8 of at most %d bytes", text, maxText)
		}
	}
	_, err := sharding.NewRendezvous([]sharding.Node{node}) // the planner's own rules
	return err
}
