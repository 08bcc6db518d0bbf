package shardhttp

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/sharding/sharding/balance"
)

// A requestBody lends a body to one attempt. A transport closes the body of a
// request that fails, even unread. This one holds that back until it is known
// that no other attempt wants it, so that a stream can be resent unbuffered.
type requestBody struct {
	source io.ReadCloser
	failed atomic.Bool // a read of source did

	mu        sync.Mutex
	committed bool // to this attempt, which may close source
	reclaimed bool // from this attempt, which may not read source
	closed    bool // by the transport
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	usable := !b.reclaimed && !b.closed
	b.committed = b.committed || usable
	b.mu.Unlock()
	if !usable {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.source.Read(p)
	if err != nil && err != io.EOF && !b.isClosed() {
		b.failed.Store(true)
	}
	return n, err
}

func (b *requestBody) isClosed() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.closed
}

func (b *requestBody) Close() error {
	b.mu.Lock()
	due := b.committed && !b.closed
	b.closed = true
	b.mu.Unlock()
	if due {
		return b.source.Close()
	}
	return nil
}

// reclaim takes source back from the attempt, if it has not been read.
func (b *requestBody) reclaim() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reclaimed = !b.committed
	return b.reclaimed
}

// settle says that no other attempt wants source.
func (b *requestBody) settle() {
	b.mu.Lock()
	due := !b.committed && (b.closed || b.reclaimed)
	b.committed, b.closed = true, b.closed || due
	b.mu.Unlock()
	if due {
		_ = b.source.Close() // nothing was read from it
	}
}

// counted returns resp's body, made to release call when it ends.
func counted(resp *http.Response, call *balance.Call) io.ReadCloser {
	if resp.Body == nil || resp.Body == http.NoBody {
		call.Release()
		return resp.Body
	}
	if conn, ok := resp.Body.(io.ReadWriteCloser); ok && resp.StatusCode == http.StatusSwitchingProtocols {
		return &upgradedBody{conn, call}
	}
	return &responseBody{resp.Body, call}
}

type responseBody struct {
	io.ReadCloser
	call *balance.Call
}

func (b *responseBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.call.Release()
	}
	return n, err
}

func (b *responseBody) Close() error {
	b.call.Release()
	return b.ReadCloser.Close()
}

// An upgradedBody may still be written to after its reads have ended.
type upgradedBody struct {
	io.ReadWriteCloser
	call *balance.Call
}

func (b *upgradedBody) Close() error {
	b.call.Release()
	return b.ReadWriteCloser.Close()
}

// CloseWrite lets a ReverseProxy pass on a half close.
func (b *upgradedBody) CloseWrite() error {
	if conn, ok := b.ReadWriteCloser.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}
