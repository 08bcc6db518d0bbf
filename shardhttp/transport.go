// Package shardhttp sends each HTTP request to the node that owns its key, from
// an http.Client or an httputil.ReverseProxy.
package shardhttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
)

// NewTransport returns a RoundTripper that sends each request to the Addr of its
// key's node, through base. A nil base is http.DefaultTransport. Requests whose
// key is empty are spread over the nodes.
//
// An Addr is "host:port", or "scheme://host:port" to replace the request's
// scheme too. A node without one is reached at its ID. The Host header stays.
//
// A request that failed goes to another node if none of it was sent, or if it is
// a GET, HEAD, OPTIONS or TRACE. It counts as load until its response's body has
// been read or closed.
func NewTransport(pool *balance.Pool, key func(*http.Request) string, base http.RoundTripper) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return &transport{pool: pool, key: key, base: base}
}

type transport struct {
	pool *balance.Pool
	key  func(*http.Request) string
	base http.RoundTripper
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if redirectedAway(req) {
		return t.base.RoundTrip(req)
	}
	x := exchange{base: t.base, req: req}
	defer x.finish()
	if t.pool == nil || t.key == nil {
		return nil, fmt.Errorf("%w: a transport needs a pool and a key function", balance.ErrInvalid)
	}
	key := t.key(req)
	if key == "" {
		key = strconv.FormatUint(rand.Uint64(), 36)
	}
	call, err := t.pool.Start(req.Context(), key, x.send)
	if err != nil {
		return nil, cmp.Or(x.ownFault, err)
	}
	call.Report(faultIn(x.resp.StatusCode))
	x.resp.Body = counted(x.resp, call)
	return x.resp, nil
}

// CloseIdleConnections lets http.Client's method of that name reach base.
func (t *transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

var errCannotServe = balance.Failed(errors.New("shardhttp: the node answered 502, 503 or 504"))

// faultIn leaves out 500, which one bad key could get from a sound node.
func faultIn(status int) error {
	switch status {
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return errCannotServe
	}
	return nil
}

// redirectedAway reports whether a client is following a redirect to a host
// other than the one that it first asked for.
func redirectedAway(req *http.Request) bool {
	first := req
	for first.Response != nil && first.Response.Request != nil {
		first = first.Response.Request
	}
	return first != req && !strings.EqualFold(hostOf(first), hostOf(req))
}

func hostOf(req *http.Request) string { return cmp.Or(req.Host, req.URL.Host) }

// addressed returns a copy of req for node, with ctx.
func addressed(ctx context.Context, req *http.Request, node sharding.Node) (*http.Request, error) {
	target, addr := *req.URL, cmp.Or(node.Addr, node.ID)
	target.Scheme, target.Host = cmp.Or(target.Scheme, "http"), addr
	if strings.Contains(addr, "/") {
		origin, err := url.Parse(strings.TrimSuffix(addr, "/"))
		if err != nil || origin.Scheme == "" || *origin != (url.URL{Scheme: origin.Scheme, Host: origin.Host}) {
			return nil, fmt.Errorf("%w: the Addr of node %q is neither host:port nor scheme://host:port", balance.ErrInvalid, node.ID)
		}
		target.Scheme, target.Host = origin.Scheme, origin.Host
	}
	out := req.WithContext(ctx)
	out.URL, out.Host = &target, hostOf(req)
	return out, nil
}
