package ownership

import (
	"context"
	"net/http"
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
	// Transport carries requests to other members; nil means a direct connection.
	Transport http.RoundTripper
}

// Handler returns a handler that calls serve, as [Member.Do] would, for requests
// whose key this instance owns, and forwards the others to their owner's Addr. It
// holds a request while its slot changes hands. One that may have reached an
// owner gets status 502 if that owner fails or hangs. It is not sent again,
// unless [http.Transport] takes it to be safe to repeat, as it does a GET.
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
		guarded := &guardedWriter{ResponseWriter: w, lease: t.lease}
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

// A guardedWriter passes a response on while a lease holds.
type guardedWriter struct {
	http.ResponseWriter
	lease          *lease
	begun, refused bool
}

func (g *guardedWriter) admits() bool {
	g.refused = g.refused || !g.lease.holds()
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
