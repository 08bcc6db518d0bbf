package ownership_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/ownership"
)

// A site is a member of a group of one slot, behind a server.
type site struct {
	*ownership.Member[int]
	*httptest.Server
	requests, connections atomic.Int64
}

type siteConfig struct {
	id, addr  string
	hold      time.Duration
	transport http.RoundTripper
	onEvent   func(ownership.Event)
	close     func(context.Context, ownership.Grant, int) error
	serve     func(http.ResponseWriter, *http.Request, ownership.Grant, int)
}

func queryKey(r *http.Request) string { return r.URL.Query().Get("key") }

func newSite(t *testing.T, store ownership.Store, cfg siteConfig) *site {
	s := &site{Server: httptest.NewUnstartedServer(nil)}
	if cfg.addr == "" {
		cfg.addr = s.Listener.Addr().String()
	}
	if cfg.serve == nil {
		cfg.serve = func(w http.ResponseWriter, r *http.Request, _ ownership.Grant, _ int) {
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintln(w, cfg.id, r.Host, r.URL, r.Header["X-Forwarded-For"], r.Header["Sharding-Token"], string(body))
		}
	}
	var err error
	s.Member, err = ownership.Join(t.Context(), store, ownership.Config[int]{
		Self: sharding.Node{ID: cfg.id, Addr: cfg.addr}, Slots: 1, TTL: time.Minute, Open: openZero, Close: cfg.close, OnEvent: cfg.onEvent,
	})
	require.NoError(t, err)
	_ = s.Do(t.Context(), "k", nothing) // waits for the first site's slot to open
	handler := http.StripPrefix("/api", s.Handler(ownership.HandlerConfig{Key: queryKey, Hold: cfg.hold, Transport: cfg.transport}, cfg.serve))
	s.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		handler.ServeHTTP(w, r)
	})
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		s.connections.Add(map[http.ConnState]int64{http.StateNew: 1, http.StateClosed: -1}[state])
	}
	s.Start()
	t.Cleanup(func() {
		_ = s.Leave(t.Context())
		s.Close()
	})
	return s
}

const echoed = " shop.example /a%2Fb?key=k&odd=a;b [192.0.2.1] [] hello\n"

// post returns the status and the body, or the error.
func post(server *httptest.Server) string {
	request, err := http.NewRequest(http.MethodPost, server.URL+"/api/a%2Fb?key=k&odd=a;b", strings.NewReader("hello"))
	if err != nil {
		return err.Error()
	}
	request.Host = "shop.example"
	request.Header.Set("X-Forwarded-For", "192.0.2.1")
	response, err := server.Client().Do(request)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func postLater(t *testing.T, through *site) <-chan string {
	reply, before := make(chan string, 1), through.requests.Load()
	go func() { reply <- post(through.Server) }()
	require.Eventually(t, func() bool { return through.requests.Load() > before }, time.Minute, time.Millisecond)
	return reply
}

func TestARequestReachesItsOwnerUnchanged(t *testing.T) {
	store := ownership.NewMemory()
	a, b := newSite(t, store, siteConfig{id: "a"}), newSite(t, store, siteConfig{id: "b"})
	follower, err := ownership.Follow(t.Context(), store, ownership.FollowerConfig{})
	require.NoError(t, err)
	defer follower.Close()
	gateway := httptest.NewServer(follower.Handler(ownership.HandlerConfig{Key: queryKey}))
	defer gateway.Close()
	for _, server := range []*httptest.Server{a.Server, b.Server, gateway} {
		assert.Equal(t, "200 a"+echoed, post(server))
	}

	keyless := httptest.NewRecorder()
	gateway.Config.Handler.ServeHTTP(keyless, httptest.NewRequest(http.MethodGet, "/", nil))
	assert.Equal(t, http.StatusBadRequest, keyless.Code)
}

func TestARequestIsHeldThroughAHandoff(t *testing.T) {
	store, closing, proceed := ownership.NewMemory(), make(chan struct{}), make(chan struct{})
	a := newSite(t, store, siteConfig{id: "a", close: func(context.Context, ownership.Grant, int) error {
		close(closing)
		<-proceed
		return nil
	}})
	b := newSite(t, store, siteConfig{id: "b"})
	left := make(chan error)
	go func() { left <- a.Leave(t.Context()) }()
	<-closing
	throughA, throughB := postLater(t, a), postLater(t, b)
	close(proceed)
	assert.Equal(t, "200 b"+echoed, <-throughA)
	assert.Equal(t, "200 b"+echoed, <-throughB)
	require.NoError(t, <-left)
	assert.Equal(t, "200 b"+echoed, post(a.Server), "one that has left still forwards")
}

func TestARequestIsHeldWhileItsOwnerRefusesConnections(t *testing.T) {
	store := ownership.NewMemory()
	a, b := newSite(t, store, siteConfig{id: "a"}), newSite(t, store, siteConfig{id: "b"})
	c := newSite(t, store, siteConfig{id: "c"})
	b.SetHealthy(false)
	a.Close()
	reply := postLater(t, b)
	require.NoError(t, a.Leave(t.Context()))
	assert.Equal(t, "200 c"+echoed, <-reply)
	assert.EqualValues(t, 1, c.requests.Load())
}

func TestARequestCannotLoop(t *testing.T) {
	// The owner's address leads back to the instance that forwards to it.
	store := ownership.NewMemory()
	var back http.Handler
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { back.ServeHTTP(w, r) }))
	defer mirror.Close()
	newSite(t, store, siteConfig{id: "a", addr: mirror.URL})
	b := newSite(t, store, siteConfig{id: "b", hold: 100 * time.Millisecond})
	back = b.Config.Handler
	assert.Contains(t, post(b.Server), "503 no owner")
	assert.EqualValues(t, 2, b.requests.Load())
}

func TestARequestThatMayHaveRunIsNotRepeated(t *testing.T) {
	store := ownership.NewMemory()
	a := newSite(t, store, siteConfig{id: "a", serve: func(http.ResponseWriter, *http.Request, ownership.Grant, int) { panic(http.ErrAbortHandler) }})
	assert.Contains(t, post(newSite(t, store, siteConfig{id: "b"}).Server), "502 ")
	assert.EqualValues(t, 1, a.requests.Load())
}

func TestNoSuccessIsReportedAfterTheGrantIsLost(t *testing.T) {
	for want, before := range map[string]string{"503 the instance lost the key": "", "EOF": "half of it"} {
		var a atomic.Pointer[site]
		a.Store(newSite(t, ownership.NewMemory(), siteConfig{id: "a", serve: func(w http.ResponseWriter, r *http.Request, _ ownership.Grant, _ int) {
			if before != "" {
				fmt.Fprint(w, before)
				w.(http.Flusher).Flush()
			}
			ended, end := context.WithCancel(t.Context())
			end()
			assert.Error(t, a.Load().Leave(ended))
			<-r.Context().Done()
			_, err := fmt.Fprint(w, "done")
			assert.ErrorIs(t, err, ownership.ErrLost)
		}}))
		assert.Contains(t, post(a.Load().Server), want)
	}
}
