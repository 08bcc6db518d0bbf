package ownership

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
)

// A guardedWriter passes a response on while a lease holds, and notices when it
// is a stream. It has every optional method of the server's own writers.
type guardedWriter struct {
	http.ResponseWriter
	lease      *lease
	timing     *timing
	markStream func(grace time.Duration)
	done       func() // called once the handler has returned and any hijacked connection is closed

	begun, refused, flushed, hijacked bool
	unsized                           bool // it was flushed without a length, and is no event stream

	mu       sync.Mutex
	returned bool
	conn     *guardedConn // while it is hijacked and open
}

func (g *guardedWriter) admits() bool {
	g.refused = g.refused || !g.lease.holds()
	g.begun = g.begun || !g.refused
	return !g.refused
}

func (g *guardedWriter) controller() *http.ResponseController {
	return http.NewResponseController(g.ResponseWriter)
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

func (g *guardedWriter) WriteString(text string) (int, error) {
	if !g.admits() {
		return 0, ErrLost
	}
	return io.WriteString(g.ResponseWriter, text)
}

// ReadFrom lets the server send a file without copying it. Any other source may
// produce bytes after the lease has ended, so those go through Write.
func (g *guardedWriter) ReadFrom(src io.Reader) (int64, error) {
	inner := src
	if limited, ok := src.(*io.LimitedReader); ok {
		inner = limited.R
	}
	if file, ok := inner.(interface{ Stat() (os.FileInfo, error) }); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && g.admits() {
			return io.Copy(g.ResponseWriter, src)
		}
	}
	return io.Copy(struct{ io.Writer }{g}, src)
}

func (g *guardedWriter) Flush() { _ = g.FlushError() } // Flusher has no way to report it

func (g *guardedWriter) FlushError() error {
	if !g.admits() {
		return ErrLost
	}
	if !g.flushed {
		g.flushed = true
		switch header := g.Header(); {
		case isEventStream(header.Get("Content-Type")):
			g.markStream(min(streamGrace, g.timing.jobGrace))
		case header.Get("Content-Length") == "":
			g.unsized = true
			// A quick response may be flushed too, so this one is a stream only if it goes on.
			time.AfterFunc(g.timing.prompt, func() { g.markStream(g.timing.requestGrace) })
		}
	}
	return g.controller().Flush()
}

func (g *guardedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if !g.lease.holds() {
		return nil, nil, ErrLost
	}
	raw, buffers, err := g.controller().Hijack()
	if err != nil {
		return nil, nil, err
	}
	conn := &guardedConn{Conn: raw, writer: g}
	g.mu.Lock()
	g.conn, g.hijacked = conn, true
	g.mu.Unlock()
	g.markStream(min(streamGrace, g.timing.jobGrace))
	buffers.Writer.Reset(conn) // the server hands it over empty
	return conn, buffers, nil
}

func (g *guardedWriter) Push(target string, options *http.PushOptions) error {
	if pusher, ok := g.ResponseWriter.(http.Pusher); ok {
		return pusher.Push(target, options)
	}
	return http.ErrNotSupported
}

// CloseNotify is deprecated in net/http, but gin's streams still require it.
func (g *guardedWriter) CloseNotify() <-chan bool {
	if notifier, ok := g.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}

func (g *guardedWriter) SetReadDeadline(t time.Time) error { return g.controller().SetReadDeadline(t) }

func (g *guardedWriter) SetWriteDeadline(t time.Time) error {
	return g.controller().SetWriteDeadline(t)
}

func (g *guardedWriter) EnableFullDuplex() error { return g.controller().EnableFullDuplex() }

// Unwrap serves [http.ResponseController].
func (g *guardedWriter) Unwrap() http.ResponseWriter { return g.ResponseWriter }

// finish keeps a response from passing for a success if the lease has ended, or if it
// may be a download that a move has interrupted.
func (g *guardedWriter) finish(interrupted bool) {
	switch {
	case interrupted && g.unsized && !g.hijacked:
		g.Flush()
		panic(http.ErrAbortHandler)
	case g.hijacked || g.admits():
	case g.begun:
		panic(http.ErrAbortHandler)
	default:
		clear(g.Header())
		unavailable(g.ResponseWriter, "the instance lost the key while it served the request")
	}
}

// handlerReturned ends the call, unless the handler has left a hijacked connection
// to other goroutines, which still use the slot's state.
func (g *guardedWriter) handlerReturned() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.returned = true; g.conn == nil {
		g.done()
	}
}

// disconnect makes a stream's reads and writes fail. Any goroutine may call it.
func (g *guardedWriter) disconnect() {
	g.mu.Lock()
	conn := g.conn
	if !g.returned && !g.hijacked {
		past := time.Unix(1, 0)
		_, _ = g.SetReadDeadline(past), g.SetWriteDeadline(past) // not every writer can
	}
	g.mu.Unlock()
	if conn != nil {
		_ = conn.Close() // its user sees the errors
	}
}

// A guardedConn is a hijacked connection, which can be written while a lease holds.
type guardedConn struct {
	net.Conn
	writer *guardedWriter
}

func (c *guardedConn) Write(data []byte) (int, error) {
	if !c.writer.lease.holds() {
		return 0, ErrLost
	}
	return c.Conn.Write(data)
}

func (c *guardedConn) Close() error {
	err := c.Conn.Close()
	g := c.writer
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.conn != nil && g.returned {
		g.done()
	}
	g.conn = nil
	return err
}

// CloseWrite is the half-close of TCP and TLS, which proxies look for.
func (c *guardedConn) CloseWrite() error {
	if conn, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return http.ErrNotSupported
}

// NetConn returns the server's own connection, as [crypto/tls.Conn.NetConn] does.
func (c *guardedConn) NetConn() net.Conn { return c.Conn }
