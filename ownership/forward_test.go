//go:build go1.25

package ownership_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/ownership"
)

// A slowOwner takes requests, and answers each after a delay.
type slowOwner struct {
	delay    time.Duration
	requests atomic.Int64
}

func (o *slowOwner) RoundTrip(r *http.Request) (*http.Response, error) {
	o.requests.Add(1)
	select {
	case <-time.After(o.delay):
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("done"))}, nil
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

func TestAForwardedRequestWaitsOnlyWhileItsOwnerMayAnswer(t *testing.T) {
	pause := func(_ *testing.T, owner, _ *instance) { owner.link.cut.Store(true) }
	for name, c := range map[string]struct {
		meanwhile     func(t *testing.T, owner, forwarder *instance)
		delay, within time.Duration
		status        int
	}{
		"the owner pauses": {pause, time.Hour, 4 * ttl, http.StatusBadGateway},
		"the owner pauses after the forwarder has left": {func(t *testing.T, owner, forwarder *instance) {
			require.NoError(t, forwarder.Leave(t.Context()))
			pause(t, owner, forwarder)
		}, time.Hour, 5 * ttl, http.StatusBadGateway},
		"the owner is slow": {func(*testing.T, *instance, *instance) {}, 20 * ttl, 20 * ttl, http.StatusOK},
		"the owner leaves, and relays it": {func(t *testing.T, owner, _ *instance) {
			require.NoError(t, owner.Leave(t.Context()))
		}, 2 * ttl, 2 * ttl, http.StatusOK},
	} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, 3, func(t *testing.T, f *fleet) {
				all := f.joinAll(3, func(c *config) { c.Self.Addr = c.Self.ID + ".example" })
				owner, forwarder, network := all[0], all[1], &slowOwner{delay: c.delay}
				key := owner.ownKey()
				handler := forwarder.Handler(ownership.HandlerConfig{Key: func(*http.Request) string { return key }, Transport: network},
					func(http.ResponseWriter, *http.Request, ownership.Grant, state) {
						t.Error("the request ran a second time")
					})

				reply, took := httptest.NewRecorder(), make(chan time.Duration, 1)
				go func() {
					began := time.Now()
					handler.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/", strings.NewReader("pay")))
					took <- time.Since(began)
				}()
				time.Sleep(time.Millisecond)
				c.meanwhile(t, owner, forwarder)
				assert.LessOrEqual(t, <-took, c.within)
				assert.Equal(t, c.status, reply.Code)
				assert.EqualValues(t, 1, network.requests.Load())
			})
		})
	}
}

// An endless is an owner whose responses begin, and never end.
type endless struct{ contentType string }

func (e endless) RoundTrip(r *http.Request) (*http.Response, error) {
	body, sender := io.Pipe()
	context.AfterFunc(r.Context(), func() { sender.CloseWithError(r.Context().Err()) })
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {e.contentType}}, ContentLength: -1, Body: body}, nil
}

func TestAForwardedStreamEndsAsSoonAsItsOwnerHasExpired(t *testing.T) {
	for _, contentType := range []string{"text/event-stream", "application/x-ndjson"} {
		inFleet(t, 2, func(t *testing.T, f *fleet) {
			all := f.joinAll(2, func(c *config) { c.Self.Addr = c.Self.ID + ".example" })
			key := all[0].ownKey()
			handler := all[1].Handler(ownership.HandlerConfig{Key: func(*http.Request) string { return key }, Transport: endless{contentType}},
				func(http.ResponseWriter, *http.Request, ownership.Grant, state) {})
			time.AfterFunc(10*ttl, func() { all[0].link.cut.Store(true) })
			began := time.Now()
			handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
			assert.InDelta(t, 11*ttl, time.Since(began), float64(ttl/4), contentType)
		})
	}
}

func TestLeaveWaitsWhileOthersStillForwardToIt(t *testing.T) {
	inFleet(t, 1, func(t *testing.T, f *fleet) {
		f.ttl = 10 * time.Second
		all := f.joinAll(2, func(c *config) { c.Self.Addr = c.Self.ID + ".example" })
		handler := all[0].Handler(ownership.HandlerConfig{Key: func(*http.Request) string { return "key" }, Transport: &slowOwner{}},
			func(http.ResponseWriter, *http.Request, ownership.Grant, state) {})
		left := make(chan error, 1)
		go func() { left <- all[0].Leave(t.Context()) }()
		for range 20 {
			time.Sleep(100 * time.Millisecond)
			request := httptest.NewRequest(http.MethodGet, "/", nil)
			request.Header.Set("Sharding-Token", "1")
			handler.ServeHTTP(httptest.NewRecorder(), request)
		}
		assert.Empty(t, left)
		time.Sleep(400 * time.Millisecond)
		require.Len(t, left, 1)
		assert.NoError(t, <-left)
	})
}
