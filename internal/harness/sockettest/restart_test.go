//go:build linux

package sockettest

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"time"

	coder "github.com/coder/websocket"
	gorilla "github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/ownertest"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/ownership"
)

var restart = ownertest.Restart{
	Test: "TestRollingRestart",
	Open: func(t testing.TB, dsn, group string) ownership.Store {
		store, err := postgres.OpenOwnership(dsn, group)
		require.NoError(t, err)
		t.Cleanup(func() { _ = store.Close() })
		return store
	},
	Libraries: map[string]ownertest.WebSockets{
		"gorilla": {Echo: gorillaEcho, Dial: gorillaDial},
		"coder":   {Echo: coderEcho, Dial: coderDial},
	},
}

func TestRollingRestart(t *testing.T) {
	if !restart.ServeInstance(t) {
		exit, request := restart.Run(t, testserver.Postgres(t, "fsync=off").PostgresURL("postgres"), 400)
		t.Logf("the slowest exit took %v, and the slowest request %v", exit, request)
	}
}

// The targets are 3 s for an exit, and 250 ms for a request.
func BenchmarkRollingRestart(b *testing.B) {
	server := testserver.Postgres(b).PostgresURL("postgres")
	for _, sockets := range []int{400, 1200} {
		b.Run("sockets="+strconv.Itoa(sockets), func(b *testing.B) {
			var slowestExit, slowestRequest time.Duration
			for b.Loop() {
				exit, request := restart.Run(b, server, sockets)
				slowestExit, slowestRequest = max(slowestExit, exit), max(slowestRequest, request)
			}
			b.ReportMetric(slowestExit.Seconds()*1000, "max-exit-ms")
			b.ReportMetric(slowestRequest.Seconds()*1000, "max-request-ms")
		})
	}
}

func gorillaEcho(w http.ResponseWriter, r *http.Request, received func(string)) {
	conn, err := new(gorilla.Upgrader).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(r.Context(), func() {
		_ = conn.WriteControl(gorilla.CloseMessage, gorilla.FormatCloseMessage(gorilla.CloseServiceRestart, "reconnect"), time.Time{})
	})()
	for kind, message, err := conn.ReadMessage(); err == nil; kind, message, err = conn.ReadMessage() {
		received(string(message))
		_ = conn.WriteMessage(kind, message) // the next read fails too
	}
}

func gorillaDial(ctx context.Context, url string) (ownertest.Socket, error) {
	conn, _, err := new(gorilla.Dialer).DialContext(ctx, url, nil)
	if err != nil {
		return ownertest.Socket{}, err
	}
	return ownertest.Socket{
		Send: func(text string) error { return conn.WriteMessage(gorilla.TextMessage, []byte(text)) },
		Receive: func() (string, error) {
			_, message, err := conn.ReadMessage()
			return string(message), err
		},
		Close: conn.Close,
	}, nil
}

func coderEcho(w http.ResponseWriter, r *http.Request, received func(string)) {
	conn, err := coder.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	for kind, message, err := conn.Read(r.Context()); err == nil; kind, message, err = conn.Read(r.Context()) {
		received(string(message))
		_ = conn.Write(r.Context(), kind, message) // the next read fails too
	}
}

func coderDial(ctx context.Context, url string) (ownertest.Socket, error) {
	conn, _, err := coder.Dial(ctx, url, nil)
	if err != nil {
		return ownertest.Socket{}, err
	}
	return ownertest.Socket{
		Send: func(text string) error { return conn.Write(ctx, coder.MessageText, []byte(text)) },
		Receive: func() (string, error) {
			_, message, err := conn.Read(ctx)
			return string(message), err
		},
		Close: conn.CloseNow,
	}, nil
}
