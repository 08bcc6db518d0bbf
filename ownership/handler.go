package ownership

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// tokenHeader names the grant for which a request was forwarded. It is sent on
// only for a later one, so it cannot go round.
const tokenHeader = "Sharding-Token"

// heldPoll is how often the table is read while requests are held.
const heldPoll = 20 * time.Millisecond

// HandlerConfig configures the forwarding of requests. Only Key is required.
type HandlerConfig struct {
	// Key returns a request's key, without reading the body. A request whose key
	// is empty gets status 400.
	Key func(*http.Request) string
	// Hold is how long a request may wait for an owner that can be reached, before
	// it gets status 503; 0 means twice the TTL.
	Hold time.Duration
	// Transport carries requests to other members; nil means a direct connection.
	Transport http.RoundTripper
}

// Handler returns a handler that calls serve, as [Member.Do] would, for requests
// whose key this instance owns, and forwards the others to their owner's Addr. It
// holds a request while its slot changes hands. One that may have reached an
// owner is not sent to another: if that fails, it gets status 502.
//
// Once the grant is lost nothing more reaches the client, who gets status 503 or
// a broken response. Handler panics if serve or cfg.Key is nil.
func (m *Member[S]) Handler(cfg HandlerConfig, serve func(http.ResponseWriter, *http.Request, Grant, S)) http.Handler {
	if serve == nil {
		panic("ownership: Handler needs a function to serve requests")
	}
	m.routed.Store(true)
	return newForwarder(m.view, cfg, func(ctx context.Context, key string, w http.ResponseWriter, r *http.Request) error {
		t, err := m.await(ctx, Slot(key, len(m.serving)))
		if err != nil {
			return err
		}
		defer t.exit()
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(t.ctx, cancel)()
		guarded := &guardedWriter{ResponseWriter: w, term: t.term}
		serve(guarded, r.WithContext(ctx), t.grant, t.state)
		guarded.finish()
		return nil
	})
}

// Handler returns a handler that forwards every request, as [Member.Handler] does.
func (f *Follower) Handler(cfg HandlerConfig) http.Handler {
	return newForwarder(f.view, cfg, func(_ context.Context, key string, _ http.ResponseWriter, _ *http.Request) error {
		owner := f.locate(key)
		return &owner
	})
}

// A localHandler serves a request, or says why not.
type localHandler func(ctx context.Context, key string, w http.ResponseWriter, r *http.Request) error

type forwarder struct {
	*view
	cfg   HandlerConfig
	local localHandler
}

func newForwarder(v *view, cfg HandlerConfig, local localHandler) *forwarder {
	if cfg.Key == nil {
		panic("ownership: HandlerConfig.Key is nil")
	}
	cfg.Hold = cmp.Or(cfg.Hold, 2*v.pace.ttl)
	if cfg.Transport == nil {
		cfg.Transport = &http.Transport{
			DialContext:         (&net.Dialer{Timeout: v.pace.timeout}).DialContext,
			MaxIdleConnsPerHost: 64, IdleConnTimeout: 30 * time.Second, DisableCompression: true,
		}
	}
	return &forwarder{view: v, cfg: cfg, local: local}
}

func (f *forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key := f.cfg.Key(r)
	if key == "" {
		http.Error(w, "the request has no key", http.StatusBadRequest)
		return
	}
	forwardedFor, _ := strconv.ParseUint(r.Header.Get(tokenHeader), 10, 64) // 0 from a client
	if forwardedFor != 0 {
		r = r.Clone(r.Context())
		r.Header.Del(tokenHeader) // serve may copy the headers to a request for another key
	}
	held, cancel := context.WithTimeout(r.Context(), f.cfg.Hold)
	defer cancel()
	var changed <-chan struct{}
	for {
		err := f.local(held, key, w, r)
		var owner *NotOwnerError
		if err == nil || errors.As(err, &owner) && owner.token > forwardedFor && f.forward(w, r, owner) {
			return
		}
		if changed != nil && !f.clock.sleep(held, heldPoll, changed) {
			unavailable(w, "no owner of the key could be reached in time")
			return
		}
		changed = f.changed.next()
		f.hurry()
	}
}

func unavailable(w http.ResponseWriter, why string) {
	w.Header().Set("Retry-After", "1")
	http.Error(w, why, http.StatusServiceUnavailable)
}

// forward reports false if no connection was made, and so nothing has been sent.
func (f *forwarder) forward(w http.ResponseWriter, r *http.Request, to *NotOwnerError) (sent bool) {
	addr := to.Owner.Addr
	if !strings.Contains(addr, "://") {
		addr = "http://" + addr
	}
	target, err := url.Parse(addr)
	if err != nil || target.Hostname() == "" {
		http.Error(w, "the owner of the key has no usable Addr", http.StatusBadGateway)
		return true
	}
	sent = true
	proxy := httputil.ReverseProxy{
		Transport: f.cfg.Transport,
		Rewrite:   func(p *httputil.ProxyRequest) { redirect(p, target, to.token) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			var failure *net.OpError
			if sent = !errors.As(err, &failure) || failure.Op != "dial"; sent {
				http.Error(w, "the owner of the key did not answer", http.StatusBadGateway)
			}
		},
	}
	r = r.WithContext(r.Context())
	r.Body = io.NopCloser(cmp.Or[io.Reader](r.Body, http.NoBody)) // it may be needed again
	proxy.ServeHTTP(w, r)
	return sent
}

// redirect makes a request reach the owner as it reached this instance.
func redirect(p *httputil.ProxyRequest, target *url.URL, token uint64) {
	*p.Out.URL = *p.In.URL
	if asked, err := url.ParseRequestURI(p.In.RequestURI); err == nil { // before any http.StripPrefix
		p.Out.URL = asked
	}
	p.Out.URL.Scheme, p.Out.URL.Host = target.Scheme, target.Host
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := p.In.Header[name]; ok {
			p.Out.Header[name] = values
		}
	}
	p.Out.Header.Set(tokenHeader, strconv.FormatUint(token, 10))
}

// A guardedWriter passes a response on while a term holds.
type guardedWriter struct {
	http.ResponseWriter
	term           *term
	begun, refused bool
}

func (g *guardedWriter) admits() bool {
	g.refused = g.refused || !g.term.holds()
	g.begun = g.begun || !g.refused
	return !g.refused
}

func (g *guardedWriter) WriteHeader(status int) {
	if g.admits() {
		g.ResponseWriter.WriteHeader(status)
	}
}

func (g *guardedWriter) Write(data []byte) (int, error) {
	if !g.admits() {
		return 0, ErrLost
	}
	return g.ResponseWriter.Write(data)
}

func (g *guardedWriter) Flush() {
	if g.admits() {
		_ = http.NewResponseController(g.ResponseWriter).Flush() // Flusher has no way to report it
	}
}

// Unwrap serves [http.ResponseController].
func (g *guardedWriter) Unwrap() http.ResponseWriter { return g.ResponseWriter }

func (g *guardedWriter) finish() {
	switch {
	case g.admits():
	case g.begun:
		panic(http.ErrAbortHandler)
	default:
		clear(g.Header())
		unavailable(g.ResponseWriter, "the instance lost the key while it served the request")
	}
}
