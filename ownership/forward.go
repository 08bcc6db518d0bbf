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

// emptyHeader marks a forwarded request that had no body. It is sent with an empty
// one, to which HTTP/2 gives an unknown length.
const emptyHeader = "Sharding-Empty"

// heldPoll is how often the table is read while requests are held.
const heldPoll = 20 * time.Millisecond

// A localHandler serves a request, or says why not.
type localHandler func(ctx context.Context, key string, w http.ResponseWriter, r *http.Request) error

type forwarder struct {
	*view
	cfg     HandlerConfig
	local   localHandler
	report  func(error)     // why a request could not be forwarded
	self    func() string   // the name of this member's run; empty for a follower
	leaving func() bool     // whether Leave has been called
	left    <-chan struct{} // closed when the membership has ended; nil for a follower

	shutdowns sync.Map // from an *http.Server to a chan struct{}
}

func newForwarder(v *view, cfg HandlerConfig, report func(error), local localHandler) *forwarder {
	if cfg.Key == nil {
		panic("ownership: HandlerConfig.Key is nil")
	}
	cfg.Hold = cmp.Or(cfg.Hold, 2*v.timing.ttl)
	if cfg.Transport == nil {
		cfg.Transport = v.transport
	}
	return &forwarder{view: v, cfg: cfg, local: local, report: report, self: func() string { return "" }, leaving: func() bool { return false }}
}

func (f *forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key := f.cfg.Key(r)
	if key == "" {
		http.Error(w, "the request has no key", http.StatusBadRequest)
		return
	}
	forwardedFor, _ := strconv.ParseUint(r.Header.Get(tokenHeader), 10, 64) // 0 from a client
	fromPeer := false
	if forwardedFor != 0 {
		f.passing.Add(1)
		r, fromPeer = f.asReceived(r)
	}
	held, cancel := context.WithTimeout(r.Context(), f.cfg.Hold)
	defer cancel()
	var changed <-chan struct{}
	for {
		err := f.local(held, key, w, r)
		var owner *NotOwnerError
		switch {
		case err == nil:
			return
		case !errors.As(err, &owner) || owner.token <= forwardedFor:
		case fromPeer && wantsStream(r) && r.ContentLength == 0 && f.leaving():
			sendBack(w, owner) // relayed from here, it would be cut again in a moment
			return
		case f.forward(w, r, owner, forwardedFor != 0):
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

// asReceived returns a forwarded request as the first instance received it, and
// whether an instance of this group has signed it.
func (f *forwarder) asReceived(r *http.Request) (_ *http.Request, signed bool) {
	r = r.Clone(r.Context())
	addr, signed := f.table.Load().verifyClient(r.Header.Get(clientHeader), f.self())
	if signed {
		r.RemoteAddr = addr
		if r.Header.Get(emptyHeader) != "" {
			r.Body, r.ContentLength = http.NoBody, 0
		}
	}
	// serve may copy the headers to a request for another key.
	r.Header.Del(tokenHeader)
	r.Header.Del(clientHeader)
	r.Header.Del(emptyHeader)
	return r, signed
}

// sendBack tells the instance that forwarded a request that it has not run, and
// is for a later grant. That instance holds it until it knows of the grant.
func sendBack(w http.ResponseWriter, owner *NotOwnerError) {
	w.Header().Set(tokenHeader, strconv.FormatUint(owner.token, 10))
	w.WriteHeader(http.StatusMisdirectedRequest)
}

var errSentBack = errors.New("the request was sent back")

func wasSentBack(response *http.Response) bool {
	return response.StatusCode == http.StatusMisdirectedRequest && response.Header.Get(tokenHeader) != ""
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
