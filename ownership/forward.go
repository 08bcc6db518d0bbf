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
	cfg.Hold = cmp.Or(cfg.Hold, 2*v.timing.ttl)
	if cfg.Transport == nil {
		cfg.Transport = &http.Transport{
			DialContext:         (&net.Dialer{Timeout: v.timing.timeout}).DialContext,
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
		f.refreshAsync(heldPoll)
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
	ctx, giveUp := context.WithCancel(r.Context())
	defer giveUp()
	go func() {
		defer giveUp()
		f.outlast(ctx, to.run)
	}()
	r = r.WithContext(ctx)
	r.Body = io.NopCloser(cmp.Or[io.Reader](r.Body, http.NoBody)) // it may be needed again
	proxy.ServeHTTP(w, r)
	return sent
}

// outlast returns once a run has been out of the group for Hold, or ctx has ended.
// A paused run keeps its connections open, so only the table shows that it is gone.
// The wait is for one that left in good order, and still relays the request.
func (f *forwarder) outlast(ctx context.Context, run string) {
	for f.clock.sleep(ctx, f.timing.heartbeat, nil) && f.table.Load().indexOf(run) >= 0 {
		f.refreshAsync(f.timing.timeout)
	}
	f.clock.sleep(ctx, f.cfg.Hold, nil)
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
