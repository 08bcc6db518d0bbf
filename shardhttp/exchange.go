package shardhttp

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/internal/httpprogress"
	"github.com/sharding/sharding/internal/netfault"
)

// An exchange is one request, through all of its attempts.
type exchange struct {
	base http.RoundTripper
	req  *http.Request

	lent     bool         // req.Body has been given to an attempt
	stream   *requestBody // the last attempt's hold on req.Body, if that has no GetBody
	resp     *http.Response
	ownFault error // a failure of the request, which is not the node's
}

// send makes one attempt. Its error tells the pool whether to make another.
func (x *exchange) send(node sharding.Node) error {
	p := new(httpprogress.Progress)
	out, err := addressed(p.Watch(x.req.Context()), x.req, node)
	if err != nil {
		return x.giveUp(err)
	}
	if out.Body, err = x.nextBody(); err != nil {
		return x.giveUp(err)
	}
	if x.resp, err = x.base.RoundTrip(out); err == nil {
		return nil
	}
	invalid := !p.Asked() && !netfault.Broken(err)
	if invalid || x.stream != nil && x.stream.failed.Load() || errors.Is(x.req.Context().Err(), context.Canceled) {
		return x.giveUp(err)
	}
	if (isSafe(x.req.Method) || x.unsent(p, err)) && !x.overdue() && (x.stream == nil || x.stream.reclaim()) {
		return balance.Retry(err)
	}
	return balance.Failed(err)
}

// giveUp ends the exchange with err, and with no verdict on the node.
func (x *exchange) giveUp(err error) error {
	x.ownFault = err
	return context.Canceled
}

// isSafe reports whether RFC 9110 says that a method changes nothing. PUT and
// DELETE are only idempotent: a first attempt that is late could undo a later write.
func isSafe(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	return false
}

// unsent reports whether no server can have acted on the attempt.
func (x *exchange) unsent(p *httpprogress.Progress, err error) bool {
	if !p.Connected() {
		return p.Asked() || netfault.Unsent(err)
	}
	// net/http dials again only if the server did not take the request, or if the
	// request has one of these headers, which another node may not honour.
	return netfault.Unsent(err) && x.req.Header["Idempotency-Key"] == nil && x.req.Header["X-Idempotency-Key"] == nil
}

// overdue does not ask the context, as a client's Timeout may strike just before that ends.
func (x *exchange) overdue() bool {
	deadline, ok := x.req.Context().Deadline()
	return ok && time.Until(deadline) <= 0
}

func (x *exchange) nextBody() (io.ReadCloser, error) {
	body, again := x.req.Body, x.lent
	x.lent = true
	switch {
	case body == nil || body == http.NoBody:
	case x.req.GetBody == nil:
		x.stream = &requestBody{source: body}
		return x.stream, nil
	case again:
		return x.req.GetBody()
	}
	return body, nil
}

// finish sees to it that the request's body is closed, as a RoundTripper must.
func (x *exchange) finish() {
	if x.stream != nil {
		x.stream.settle()
	} else if !x.lent && x.req.Body != nil {
		_ = x.req.Body.Close() // nothing was read from it
	}
}
