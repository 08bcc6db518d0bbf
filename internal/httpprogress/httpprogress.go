// Package httpprogress tells how far net/http got with a request that failed.
package httpprogress

import (
	"context"
	"net/http/httptrace"
	"sync/atomic"
)

// Progress follows one request. A transport that is not net/http's may report nothing.
type Progress struct {
	trace            httptrace.ClientTrace
	asked, connected atomic.Bool
}

// Watch returns the context to send the request with.
func (p *Progress) Watch(ctx context.Context) context.Context {
	p.trace.GetConn = func(string) { p.asked.Store(true) }
	p.trace.GotConn = func(httptrace.GotConnInfo) { p.connected.Store(true) }
	return httptrace.WithClientTrace(ctx, &p.trace)
}

// Asked reports whether the transport accepted the request, and sought a connection.
func (p *Progress) Asked() bool { return p.asked.Load() }

// Connected reports whether it got one, through any TLS handshake.
func (p *Progress) Connected() bool { return p.connected.Load() }
