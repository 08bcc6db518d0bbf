package sockettest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/ownership"
)

// rooms is a slot's state: who is in each of its rooms.
type rooms struct {
	mu      sync.Mutex
	players map[*websocket.Conn]string
}

func (r *rooms) join(room string, conn *websocket.Conn) (leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.players[conn] = room
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.players, conn)
	}
}

func (r *rooms) broadcast(room string, message []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for conn, in := range r.players {
		if in == room {
			_ = conn.WriteMessage(websocket.TextMessage, message) // that player's own read fails too
		}
	}
}

var upgrader websocket.Upgrader

// play is in the guide.
func play(w http.ResponseWriter, r *http.Request, _ ownership.Grant, state *rooms) {
	conn, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	leave := state.join(r.PathValue("room"), conn)
	defer leave()
	stop := context.AfterFunc(r.Context(), func() { // the room is moving
		goodbye := websocket.FormatCloseMessage(websocket.CloseServiceRestart, "reconnect")
		_ = conn.WriteControl(websocket.CloseMessage, goodbye, time.Now().Add(time.Second))
	})
	defer stop()
	for {
		_, message, err := conn.ReadMessage()
		if err != nil {
			return
		}
		state.broadcast(r.PathValue("room"), message)
	}
}

func TestPlayersMeetInTheirRoomAndAreToldToReconnect(t *testing.T) {
	store := ownership.NewMemory()
	start := func(id string) (*ownership.Member[*rooms], string) {
		mux := http.NewServeMux()
		server := httptest.NewServer(mux)
		t.Cleanup(server.Close)
		member, err := ownership.Join(t.Context(), store, ownership.Config[*rooms]{
			Self: sharding.Node{ID: id, Addr: server.URL}, Slots: 1, TTL: time.Minute,
			Open: func(context.Context, ownership.Grant) (*rooms, error) {
				return &rooms{players: map[*websocket.Conn]string{}}, nil
			},
		})
		require.NoError(t, err)
		t.Cleanup(func() { _ = member.Leave(t.Context()) })
		mux.Handle("GET /rooms/{room}", member.Handler(ownership.HandlerConfig{Key: func(r *http.Request) string { return r.PathValue("room") }}, play))
		return member, "ws://" + server.Listener.Addr().String() + "/rooms/lobby"
	}
	expect := func(conn *websocket.Conn, want string) {
		_, message, err := conn.ReadMessage()
		require.NoError(t, err)
		assert.Equal(t, want, string(message))
	}
	enter := func(url, name string) *websocket.Conn {
		conn, _, err := new(websocket.Dialer).Dial(url, nil)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		require.NoError(t, conn.WriteMessage(websocket.TextMessage, []byte(name)))
		expect(conn, name)
		return conn
	}

	owner, direct := start("a")
	_, forwarded := start("b")
	ada, bob := enter(direct, "ada"), enter(forwarded, "bob")
	expect(ada, "bob")

	left := make(chan error)
	go func() { left <- owner.Leave(t.Context()) }()
	for _, conn := range []*websocket.Conn{ada, bob} {
		_, _, err := conn.ReadMessage()
		assert.True(t, websocket.IsCloseError(err, websocket.CloseServiceRestart), err)
	}
	enter(forwarded, "bob again")
	require.NoError(t, <-left)
}
