//go:build linux

package ownertest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/ownership"
)

const (
	instanceVariable = "SHARDING_INSTANCE" // holds settings
	jobCount         = 8
	jobLength        = 30 * time.Second
	listening        = "listening on "
	opening          = "open" // in the journal, in place of a request's ID
	told             = "told" // likewise, with its kind: a long call has returned because its slot is moving
)

type settings struct {
	Server, Group, ID, Release string
	Journal                    string // a file to which all append, and so a true order of events
	TTL                        time.Duration
	Slots                      int
}

// serve is one instance, from its start to SIGTERM.
func serve(t testing.TB, open Opener, text string, libraries map[string]WebSockets) {
	var s settings
	require.NoError(t, json.Unmarshal([]byte(text), &s))
	terminated, stop := signal.NotifyContext(t.Context(), syscall.SIGTERM)
	defer stop()
	journal, err := os.OpenFile(s.Journal, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)

	member, err := ownership.Join(t.Context(), open(t, s.Server, s.Group), ownership.Config[struct{}]{
		Self: sharding.Node{ID: s.ID, Addr: listener.Addr().String()}, Slots: s.Slots, TTL: s.TTL, Release: s.Release,
		Open: func(_ context.Context, g ownership.Grant) (struct{}, error) {
			_, err := fmt.Fprintln(journal, opening, g.Slot, g.Token)
			return struct{}{}, err
		},
	})
	require.NoError(t, err)
	startJobs := sync.OnceFunc(func() { // with the first stream, so that the group forms without waiting for them
		for i := range jobCount {
			go runJobs(t.Context(), member, "job:"+strconv.Itoa(i), journal)
		}
	})
	cfg := ownership.HandlerConfig{Key: func(r *http.Request) string { return r.URL.Query().Get("key") }, Hold: patience}
	server := http.Server{Handler: member.Handler(cfg, func(w http.ResponseWriter, r *http.Request, g ownership.Grant, _ struct{}) {
		if kind := r.URL.Query().Get("stream"); kind != "" {
			startJobs()
			if library, ok := libraries[kind]; ok {
				library.Echo(w, r, func(id string) { fmt.Fprintln(journal, id, g.Slot, g.Token) })
			} else {
				sendEvents(w, r)
			}
			if errors.Is(context.Cause(r.Context()), ownership.ErrMoving) {
				fmt.Fprintln(journal, told+kind, g.Slot, g.Token)
			}
			return
		}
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

func sendEvents(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	for ok := true; ok; ok = retry.Sleep(r.Context(), messagePeriod) == nil {
		fmt.Fprint(w, "data: tick\n\n")
		w.(http.Flusher).Flush()
	}
}

// runJobs runs one long job after another, whenever this instance owns the key.
func runJobs(ctx context.Context, member *ownership.Member[struct{}], key string, journal io.Writer) {
	for retry.Sleep(ctx, 50*time.Millisecond) == nil {
		_ = member.Do(ctx, key, func(ctx context.Context, g ownership.Grant, _ struct{}) error {
			job, cancel := member.UntilMove(ctx, g)
			defer cancel()
			if job.Err() == nil && retry.Sleep(job, jobLength) != nil && errors.Is(context.Cause(job), ownership.ErrMoving) {
				time.Sleep(300 * time.Millisecond) // to save its progress
				fmt.Fprintln(journal, told+"job", g.Slot, g.Token)
			}
			return nil
		})
	}
}
