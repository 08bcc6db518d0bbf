package ownership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sharding/sharding/internal/httpprogress"
	"github.com/sharding/sharding/internal/netfault"
)

// A relay is one request on its way to an owner, and the response on its way back.
type relay struct {
	*forwarder
	w        http.ResponseWriter
	to       *NotOwnerError
	body     *requestBody
	response chan responseKind // takes one, when the response begins
}

type responseKind int

const (
	noResponse    responseKind = iota
	sizedResponse              // it has a length
	openResponse               // it has none, and may be a download or a stream
	eventStream
	upgraded
)

// forward reports false if the request has not run, and may be sent again.
// again says that another instance forwarded the request here.
func (f *forwarder) forward(w http.ResponseWriter, r *http.Request, to *NotOwnerError, again bool) (sent bool) {
	addr := to.Owner.Addr
	if !strings.Contains(addr, "://") {
		addr = "http://" + addr
	}
	target, err := url.Parse(addr)
	if err != nil || target.Hostname() == "" {
		f.report(fmt.Errorf("ownership: forwarding to %q: its Addr %q is neither host:port nor a URL", to.Owner.ID, to.Owner.Addr))
		http.Error(w, "the owner of the key has no usable Addr", http.StatusBadGateway)
		return true
	}
	l := &relay{forwarder: f, w: w, to: to, response: make(chan responseKind, 1)}
	l.body = &requestBody{Reader: cmp.Or[io.Reader](r.Body, http.NoBody)}
	sent = true
	progress := new(httpprogress.Progress)
	proxy := httputil.ReverseProxy{
		Transport:     f.cfg.Transport,
		BufferPool:    &relayBuffers,
		FlushInterval: f.timing.pause, // a response without a length is flushed at once
		Rewrite:       func(p *httputil.ProxyRequest) { l.rewrite(p, target) },
		ModifyResponse: func(response *http.Response) error {
			if wasSentBack(response) {
				return errSentBack
			}
			if again {
				f.passing.Add(1)
			}
			l.begin(r, response)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if errors.Is(err, errSentBack) {
				sent = false
				return
			}
			if r.Context().Err() == nil {
				f.report(fmt.Errorf("ownership: forwarding to %q: %w", to.Owner.ID, err))
			}
			// A handshake that breaks off may succeed with the next owner. A bad certificate stays bad.
			brokenHandshake := progress.Asked() && !progress.Connected() && netfault.Broken(err)
			if sent = !netfault.Unsent(err) && !brokenHandshake; sent {
				http.Error(w, "the owner of the key did not answer", http.StatusBadGateway)
			}
		},
	}
	ctx, cancel := context.WithCancel(progress.Watch(r.Context()))
	var watching sync.WaitGroup
	defer watching.Wait() // it may use w
	defer cancel()
	shutdown := f.shutdownOf(r)
	spawn(&watching, func() {
		defer cancel()
		l.watch(ctx, shutdown)
	})
	r = r.WithContext(ctx)
	r.Body = l.body
	proxy.ServeHTTP(w, r)
	return sent
}

// A bufferPool spares each relay the 32 KB that ReverseProxy would allocate.
type bufferPool struct{ pool sync.Pool }

const bufferSize = 32 << 10

var relayBuffers = bufferPool{sync.Pool{New: func() any { return new([bufferSize]byte) }}}

func (p *bufferPool) Get() []byte       { return p.pool.Get().(*[bufferSize]byte)[:] }
func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*[bufferSize]byte)(buffer)) }

// A requestBody stays open when a transport closes it, since a failed dial is tried again.
type requestBody struct {
	io.Reader
	ended atomic.Bool
}

func (b *requestBody) Read(data []byte) (int, error) {
	n, err := b.Reader.Read(data)
	if err != nil {
		b.ended.Store(true)
	}
	return n, err
}

func (b *requestBody) Close() error { return nil }

// An eventBody ends without an error when the relay gives it up. Clients discard
// half an event, and reconnect.
type eventBody struct {
	io.ReadCloser
	relaying context.Context
}

func (b eventBody) Read(data []byte) (int, error) {
	n, err := b.ReadCloser.Read(data)
	if err != nil && b.relaying.Err() != nil {
		err = io.EOF
	}
	return n, err
}

// rewrite makes a request reach the owner as it reached this instance.
func (l *relay) rewrite(p *httputil.ProxyRequest, target *url.URL) {
	*p.Out.URL = *p.In.URL
	if asked, err := url.ParseRequestURI(p.In.RequestURI); err == nil { // before any http.StripPrefix
		p.Out.URL = asked
	}
	p.Out.URL.Scheme, p.Out.URL.Host = target.Scheme, target.Host
	if host, _, err := net.SplitHostPort(p.In.RemoteAddr); err == nil {
		p.Out.Header.Set("X-Forwarded-For", host) // for middleware, which runs before RemoteAddr is restored
	}
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := p.In.Header[name]; ok {
			p.Out.Header[name] = values
		}
	}
	p.Out.Header.Set(tokenHeader, strconv.FormatUint(l.to.token, 10))
	p.Out.Header.Set(clientHeader, l.table.Load().signClient(p.In.RemoteAddr, l.to.run))

	// When a reused connection breaks, http.Transport repeats a request that looks
	// idempotent, unless it has a body that cannot be rewound. "identity" keeps an
	// empty one off the wire.
	p.Out.GetBody = nil
	p.Out.Header.Del(emptyHeader)
	if p.Out.Body == nil {
		p.Out.Header.Set(emptyHeader, "1")
		p.Out.Body, p.Out.TransferEncoding = io.NopCloser(strings.NewReader("")), []string{"identity"}
	}
}

// begin is called with the head of the owner's response.
func (l *relay) begin(r *http.Request, response *http.Response) {
	switch {
	case response.StatusCode == http.StatusSwitchingProtocols:
		l.response <- upgraded
		return
	case isEventStream(response.Header.Get("Content-Type")):
		_ = http.NewResponseController(l.w).SetWriteDeadline(time.Time{}) // the owner's deadline applies, if it has one
		response.Body = eventBody{response.Body, r.Context()}
		l.response <- eventStream
	case response.ContentLength < 0:
		l.response <- openResponse
	default:
		l.response <- sizedResponse
	}
	if r.ProtoMajor == 1 && r.ContentLength != 0 && !l.body.ended.Load() {
		// The owner answers while it reads. To reuse this connection, the server would
		// discard the rest of the body.
		l.w.Header().Set("Connection", "close")
	}
}

// watch returns when the request should be given up, or ctx has ended. A paused
// owner keeps its connections open, so only the table shows that it is gone.
func (l *relay) watch(ctx context.Context, shutdown <-chan struct{}) {
	var (
		kind            responseKind
		gone, stopping  bool // the owner is out of the group; this instance is on its way out
		orderly         bool // the owner was leaving, and may still relay the request
		replaced        <-chan struct{}
		held, lingering <-chan time.Time
		left, refresh   = l.left, l.clock.after(l.timing.poll)
	)
	if l.hasLeft() {
		left = nil // a former member may go on as a gateway
	}
	for over := false; !over; {
		select {
		case <-ctx.Done():
			return
		case kind = <-l.response:
		case <-shutdown:
			shutdown, stopping, lingering = nil, true, l.clock.after(l.timing.requestGrace)
		case <-left:
			left, stopping = nil, true
		case <-lingering:
			over = kind == openResponse
		case <-held:
			over = true
		case <-refresh: // the regular reads stop when a member leaves
			refresh = l.clock.after(l.timing.heartbeat)
			l.refreshAsync(l.timing.heartbeat)
		case <-replaced:
		}
		if !gone {
			replaced = l.replaced.next()
			t := l.table.Load()
			if i := t.indexOf(l.to.run); i >= 0 {
				orderly = t.members[i].State == Draining
			} else {
				gone, replaced, held = true, nil, l.clock.after(l.cfg.Hold)
			}
		}
		over = over || kind >= eventStream && (gone || stopping) || kind == openResponse && gone && !orderly
	}
	if kind == openResponse || kind == eventStream {
		_ = http.NewResponseController(l.w).SetWriteDeadline(time.Now().Add(streamGrace)) // the client may not be reading
	}
}
