package ownership

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// tokenHeader names the grant for which a request was forwarded. It is sent on
// only for a later one, so it cannot go round.
const tokenHeader = "Sharding-Token"

// heldPoll is how often the table is read while requests are held.
const heldPoll = 20 * time.Millisecond

// A localHandler serves a request, or says why not.
type localHandler func(ctx context.Context, key string, w http.ResponseWriter, r *http.Request) error

type forwarder struct {
	*view
	cfg   HandlerConfig
	local localHandler
	self  func() string   // the name of this member's run; empty for a follower
	left  <-chan struct{} // closed when the membership has ended; nil for a follower

	shutdowns sync.Map // from an *http.Server to a chan struct{}
}

func newForwarder(v *view, cfg HandlerConfig, local localHandler) *forwarder {
	if cfg.Key == nil {
		panic("ownership: HandlerConfig.Key is nil")
	}
	cfg.Hold = cmp.Or(cfg.Hold, 2*v.timing.ttl)
	if cfg.Transport == nil {
		cfg.Transport = v.transport
	}
	return &forwarder{view: v, cfg: cfg, local: local, self: func() string { return "" }}
}

func (f *forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key := f.cfg.Key(r)
	if key == "" {
		http.Error(w, "the request has no key", http.StatusBadRequest)
		return
	}
	forwardedFor, _ := strconv.ParseUint(r.Header.Get(tokenHeader), 10, 64) // 0 from a client
	if forwardedFor != 0 {
		f.passing.Add(1)
		r = f.asReceived(r)
	}
	held, cancel := context.WithTimeout(r.Context(), f.cfg.Hold)
	defer cancel()
	var changed <-chan struct{}
	for {
		err := f.local(held, key, w, r)
		var owner *NotOwnerError
		if err == nil || errors.As(err, &owner) && owner.token > forwardedFor && f.forward(w, r, owner, forwardedFor != 0) {
			return
		}
		if changed != nil && !f.clock.sleep(held, heldPoll, changed) {
			unavailable(w, "no owner of the key could be reached in time")
			return
		}
		changed = f.changed.next()
		f.refreshAsync(heldPoll)
	}
}

// asReceived returns a forwarded request as the first instance received it.
func (f *forwarder) asReceived(r *http.Request) *http.Request {
	r = r.Clone(r.Context())
	if addr, ok := f.table.Load().verifyClient(r.Header.Get(clientHeader), f.self()); ok {
		r.RemoteAddr = addr
	}
	// serve may copy the headers to a request for another key.
	r.Header.Del(tokenHeader)
	r.Header.Del(clientHeader)
	return r
}

func unavailable(w http.ResponseWriter, why string) {
	w.Header().Set("Retry-After", "1")
	http.Error(w, why, http.StatusServiceUnavailable)
}

func (f *forwarder) hasLeft() bool {
	select {
	case <-f.left:
		return true
	default:
		return false
	}
}

// shutdownOf returns a channel that is closed when r's server begins to shut down.
// The server would otherwise wait for the streams that pass through it.
func (f *forwarder) shutdownOf(r *http.Request) <-chan struct{} {
	server, ok := r.Context().Value(http.ServerContextKey).(*http.Server)
	if !ok {
		return nil
	}
	shutdown, known := f.shutdowns.Load(server)
	if !known {
		fresh := make(chan struct{})
		if shutdown, known = f.shutdowns.LoadOrStore(server, fresh); !known {
			server.RegisterOnShutdown(sync.OnceFunc(func() { close(fresh) }))
		}
	}
	return shutdown.(chan struct{})
}
