package main

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
)

const maxInFlight = 4

// A proxy routes /kv/{key} to the backends. All that it remembers can be lost,
// so any number can run side by side.
type proxy struct {
	backends *sharding.Router[*url.URL]
	health   *balance.Health
	split    *balance.ReadWriteSplit
	limiter  *balance.Limiter
	cache    *hotCache
}

func newProxy(layout *sharding.Slots, zone string, now func() time.Time) (p *proxy, err error) {
	p = &proxy{health: new(balance.Health)}
	if p.backends, err = sharding.NewRouter(layout, parseAddr, nil); err != nil {
		return nil, err
	}
	if p.split, err = balance.NewReadWriteSplit(layout, balance.ReadWriteSplitConfig{Zone: zone, Health: p.health}); err != nil {
		return nil, err
	}
	if p.limiter, err = balance.NewLimiter(balance.LimiterConfig{MaxInFlight: maxInFlight}); err != nil {
		return nil, err
	}
	p.cache, err = newHotCache(now)
	return p, err
}

func parseAddr(node sharding.Node) (*url.URL, error) { return url.Parse(node.Addr) }

func (p *proxy) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /kv/{key}", p.read)
	mux.HandleFunc("PUT /kv/{key}", p.write)
	return mux
}

// write is never retried: a backend that failed to answer may have applied it.
func (p *proxy) write(w http.ResponseWriter, r *http.Request) {
	key := r.PathValue("key")
	// With the body in hand, a failure to forward it is the backend's alone.
	value, err := readValue(w, r)
	if err != nil {
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(value))
	defer p.cache.forget(key)
	if err := p.forward(w, r, p.split.Leader, nil); err != nil {
		refuse(w, err)
	}
}

func (p *proxy) read(w http.ResponseWriter, r *http.Request) {
	key := r.PathValue("key")
	r.Body, r.ContentLength = http.NoBody, 0 // a body could not be sent twice
	pick := p.split.Reader
	if r.URL.Query().Has("leader") {
		pick = p.split.Leader
	} else if p.cache.serve(w, key) {
		return
	}
	// Each failure marks a node down, so the copies soon run out.
	err := errBackend
	for errors.Is(err, errBackend) {
		err = p.forward(w, r, pick, func(response *http.Response) error { return p.cache.keep(key, response) })
	}
	if err != nil {
		refuse(w, err)
	}
}

var errBackend = errors.New("the backend did not answer")

// forward sends r to the node that pick names. If it returns an error, it has
// written nothing to w.
func (p *proxy) forward(w http.ResponseWriter, r *http.Request, pick func(key string) (string, error), inspect func(*http.Response) error) error {
	node, err := pick(r.PathValue("key"))
	if err != nil {
		return err
	}
	lease, err := p.limiter.Acquire(node)
	if err != nil {
		return err
	}
	defer lease.Release()

	// The backends need no headers, and a bad one must not pass for a node's failure.
	r = r.Clone(r.Context())
	r.Header, r.Trailer = http.Header{}, nil
	target, _ := p.backends.Snapshot().Client(node)
	reverse := httputil.ReverseProxy{
		Rewrite:        func(r *httputil.ProxyRequest) { r.SetURL(target) },
		ModifyResponse: inspect,
		ErrorHandler:   func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
	}
	reverse.ServeHTTP(w, r)
	if err == nil || r.Context().Err() != nil { // a client that hangs up says nothing of the node
		return err
	}
	// Bringing it back is left to a health check that knows it has caught up.
	p.health.MarkDown(node)
	return errBackend
}

func refuse(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if errors.Is(err, balance.ErrOverloaded) || errors.Is(err, balance.ErrUnavailable) {
		w.Header().Set("Retry-After", "1")
		status = http.StatusServiceUnavailable
	}
	http.Error(w, err.Error(), status)
}
