package ownership_test

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/ownership"
)

// tlsSite returns an owner whose Addr is that of a TLS server.
func tlsSite(t *testing.T, store ownership.Store, http2 bool, cfg siteConfig) *httptest.Server {
	server := httptest.NewUnstartedServer(nil)
	cfg.id, cfg.addr = "a", "https://"+server.Listener.Addr().String()
	server.Config.Handler, server.Config.ErrorLog = newSite(t, store, cfg).Config.Handler, log.New(io.Discard, "", 0)
	server.EnableHTTP2 = http2
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func TestRequestsAndUpgradesAreForwardedOverTLS(t *testing.T) {
	for http2, proto := range map[bool]string{false: "HTTP/1.1", true: "HTTP/2.0"} {
		store := ownership.NewMemory()
		owner := tlsSite(t, store, http2, siteConfig{serve: func(w http.ResponseWriter, r *http.Request, _ ownership.Grant, _ int) {
			if r.Header.Get("Upgrade") != "" {
				w.Header().Set("Connection", "Upgrade")
				w.Header().Set("Upgrade", "websocket")
				w.WriteHeader(http.StatusSwitchingProtocols)
				return
			}
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintf(w, "%v %s %d %q", r.TLS != nil, r.Proto, r.ContentLength, body)
		}})
		other := newSite(t, store, siteConfig{id: "b", transport: owner.Client().Transport})
		assert.Equal(t, "200 true "+proto+` 5 "hello"`, post(other.Server))
		assert.Equal(t, "true "+proto+` 0 ""`, text(t, dial(t, other.Server).ask("GET").Body))
		upgrade := dial(t, other.Server).ask("GET", "Connection: Upgrade", "Upgrade: websocket")
		assert.Equal(t, http.StatusSwitchingProtocols, upgrade.StatusCode)
	}
}

func TestAnOwnersUnknownCertificateIsRefusedAndReported(t *testing.T) {
	store, failures := ownership.NewMemory(), make(chan error, 16)
	tlsSite(t, store, false, siteConfig{})
	other := newSite(t, store, siteConfig{id: "b", onEvent: func(e ownership.Event) {
		if e.Kind == ownership.EventFailed {
			failures <- e.Err
		}
	}})
	assert.Contains(t, post(other.Server), "502 ")
	require.Len(t, failures, 1)
	assert.ErrorContains(t, <-failures, "certificate")
}

func TestARequestIsHeldWhileItsOwnersHandshakesBreak(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	store := ownership.NewMemory()
	newSite(t, store, siteConfig{id: "a", addr: "https://" + listener.Addr().String()})
	other := newSite(t, store, siteConfig{id: "b", hold: 100 * time.Millisecond})
	assert.Contains(t, post(other.Server), "503 no owner")
}
