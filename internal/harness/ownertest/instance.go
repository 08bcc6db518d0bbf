//go:build linux

package ownertest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/ownership"
)

const (
	instanceVariable = "SHARDING_INSTANCE" // holds settings
	instanceSlots    = 24
	listening        = "listening on "
	opening          = "open" // in the journal, in place of a request's ID
)

type settings struct {
	Server, Group, ID, Release string
	Journal                    string // a file to which all append, and so a true order of events
	TTL                        time.Duration
}

// serve is one instance, from its start to SIGTERM.
func serve(t *testing.T, open Opener, text string) {
	var s settings
	require.NoError(t, json.Unmarshal([]byte(text), &s))
	terminated, stop := signal.NotifyContext(t.Context(), syscall.SIGTERM)
	defer stop()
	journal, err := os.OpenFile(s.Journal, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)

	member, err := ownership.Join(t.Context(), open(t, s.Server, s.Group), ownership.Config[struct{}]{
		Self: sharding.Node{ID: s.ID, Addr: listener.Addr().String()}, Slots: instanceSlots, TTL: s.TTL, Release: s.Release,
		Open: func(_ context.Context, g ownership.Grant) (struct{}, error) {
			_, err := fmt.Fprintln(journal, opening, g.Slot, g.Token)
			return struct{}{}, err
		},
	})
	require.NoError(t, err)
	cfg := ownership.HandlerConfig{Key: func(r *http.Request) string { return r.URL.Query().Get("key") }, Hold: patience}
	server := http.Server{Handler: member.Handler(cfg, func(w http.ResponseWriter, r *http.Request, g ownership.Grant, _ struct{}) {
		id, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		if r.URL.Query().Has("pause") {
			runtime.LockOSThread() // a signal to the process could let this thread run on
			assert.NoError(t, syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGSTOP))
			runtime.UnlockOSThread()
		}
		time.Sleep(2 * time.Millisecond) // so that handoffs meet calls under way
		fmt.Fprintln(journal, string(id), g.Slot, g.Token)
		fmt.Fprint(w, s.ID)
	})}
	go func() { _ = server.Serve(listener) }()
	fmt.Println(listening + listener.Addr().String())

	<-terminated.Done()
	require.NoError(t, member.Leave(t.Context()))
	require.NoError(t, server.Shutdown(t.Context()))
}
