package ownership

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// HandlerConfig configures the forwarding of requests. Only Key is required.
type HandlerConfig struct {
	// Key returns a request's key, without reading the body. A request whose key
	// is empty gets status 400.
	Key func(*http.Request) string
	// Hold is how long a request may wait for an owner that can be reached, before
	// it gets status 503, and how long for the answer of one that has since gone
	// from the group; 0 means twice the TTL.
	Hold time.Duration
	// Transport carries requests to other members; nil means a direct connection,
	// which for an Addr that begins with https:// trusts the system's authorities.
	Transport http.RoundTripper
}

// Handler returns a handler that calls serve, as [Member.Do] would, for requests
// whose key this instance owns, and forwards the others to their owner's Addr, where
// they have their client's RemoteAddr. It holds a request while its slot changes
// hands. One that may have reached an owner gets status 502 if that owner fails or
// hangs, and is never sent again.
//
// A request whose connection is hijacked, or whose response is flushed without a
// length, is a stream. When its slot is about to move, its context ends with
// [ErrMoving] as the cause, and serve should return, so that the client reconnects.
//
// Once the grant is lost nothing more reaches the client, who gets status 503 or
// a broken response. Handler panics if serve or cfg.Key is nil.
func (m *Member[S]) Handler(cfg HandlerConfig, serve func(http.ResponseWriter, *http.Request, Grant, S)) http.Handler {
	if serve == nil {
		panic("ownership: Handler needs a function to serve requests")
	}
	m.routed.Store(true)
	f := newForwarder(m.view, cfg, m.fail, func(held context.Context, key string, w http.ResponseWriter, r *http.Request) error {
		c, err := m.await(held, Slot(key, len(m.serving)))
		if err != nil {
			return err
		}
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		s, call := c.slot, &request{cancel: cancel}
		guarded := &guardedWriter{
			ResponseWriter: w, lease: s.lease, timing: &m.timing,
			markStream: func(grace time.Duration) { s.markStream(call, grace) },
			done:       func() { s.removeRequest(call) },
		}
		call.disconnect = guarded.disconnect
		added := s.addRequest(call, wantsStream(r))
		if c.exit(); !added {
			return &NotOwnerError{Slot: s.grant.Slot} // with no owner to forward it to, it is held
		}
		defer guarded.handlerReturned()
		watched := &watchedContext{Context: ctx}
		serve(guarded, r.WithContext(watched), s.grant, s.state)
		guarded.finish(watched.used.Load() && errors.Is(context.Cause(ctx), ErrMoving))
		return nil
	})
	f.self, f.leaving, f.left = func() string { return m.run.Load().id }, m.isLeaving, m.done
	return f
}

// A watchedContext knows whether anyone has listened for its end.
type watchedContext struct {
	context.Context
	used atomic.Bool
}

func (c *watchedContext) Done() <-chan struct{} {
	c.used.Store(true)
	return c.Context.Done()
}

func (c *watchedContext) Err() error {
	c.used.Store(true)
	return c.Context.Err()
}

func wantsStream(r *http.Request) bool {
	return r.Header.Get("Upgrade") != "" || isEventStream(r.Header.Get("Accept"))
}

func isEventStream(mediaType string) bool {
	mediaType, _, _ = strings.Cut(mediaType, ";")
	return strings.EqualFold(strings.TrimSpace(mediaType), "text/event-stream")
}

// Handler returns a handler that forwards every request, as [Member.Handler] does.
func (f *Follower) Handler(cfg HandlerConfig) http.Handler {
	return newForwarder(f.view, cfg, f.onError, func(_ context.Context, key string, _ http.ResponseWriter, _ *http.Request) error {
		owner := f.locate(key)
		return &owner
	})
}
