//go:build linux

package ownertest

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/retry"
)

const (
	messagePeriod = time.Second
	events        = "events" // the kind of stream that is no WebSocket
)

// WebSockets is one library's server and client.
type WebSockets struct {
	// Echo upgrades a request, and sends each message back after it has called received.
	Echo func(w http.ResponseWriter, r *http.Request, received func(string))
	Dial func(ctx context.Context, url string) (Socket, error)
}

// A Socket is a client's end of a WebSocket.
type Socket struct {
	Send    func(string) error
	Receive func() (string, error)
	Close   func() error
}

// A Restart is a rolling restart of three processes with default settings, which have
// WebSockets, a quarter as many event streams, 30-second jobs and ordinary requests.
type Restart struct {
	Test      string // the top-level test that calls ServeInstance, which each process runs
	Open      Opener
	Libraries map[string]WebSockets
}

// ServeInstance reports false unless this process is one of the instances. Then it
// serves until SIGTERM.
func (r Restart) ServeInstance(t *testing.T) bool {
	text := os.Getenv(instanceVariable)
	if text != "" {
		serve(t, r.Open, text, r.Libraries)
	}
	return text != ""
}

// Run fails t if a request fails, a key has two owners, or a client cannot reconnect.
// It returns the longest time that an instance took to exit, and a request to be answered.
func (r Restart) Run(t testing.TB, server string, sockets int) (exit, request time.Duration) {
	f := newFleet(t, r.Test, r.Open, settings{Server: server, Slots: 256})
	ctx, hangUp := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer hangUp()

	names := slices.Sorted(maps.Keys(r.Libraries))
	heard := make([]atomic.Bool, sockets+sockets/4)
	for i := range heard {
		kind := events
		if i < sockets {
			kind = names[i%len(names)]
		}
		c := streamClient{f, r.Libraries[kind], fmt.Sprintf("/?key=room:%d&stream=%s", i, kind), &heard[i]}
		clients.Add(1)
		go func() {
			defer clients.Done()
			c.stayConnected(ctx)
		}()
	}
	awaitClients := func() {
		for i := range heard {
			heard[i].Store(false)
		}
		for i := range heard {
			require.Eventually(t, heard[i].Load, patience, 10*time.Microsecond, "client %d is served", i)
		}
	}

	awaitClients()
	stop := f.traffic(patience, func(err error) { t.Error(err) })
	for range 3 {
		exit = max(exit, f.replaceOldest())
	}
	stop()
	awaitClients()
	hangUp()
	clients.Wait()

	moved := f.checkJournal()
	for _, kind := range append(names, events, "job") {
		assert.NotZero(t, moved[kind], "no %s call was told of a move", kind)
	}
	for _, p := range f.live {
		_ = p.Process.Kill() // a benchmark's next round should have the machine
	}
	return exit, time.Duration(f.slowest.Load())
}

// A streamClient keeps one stream open, through any instance.
type streamClient struct {
	*fleet
	library WebSockets // zero for an event stream
	path    string
	heard   *atomic.Bool
}

func (c streamClient) stayConnected(ctx context.Context) {
	for ctx.Err() == nil {
		c.balancer.RLock()
		listen, err := c.connect(ctx, c.live[rand.IntN(len(c.live))].addr)
		c.balancer.RUnlock()
		if err != nil {
			assert.Error(c.t, ctx.Err(), "connecting to %s: %v", c.path, err)
			return
		}
		listen()
	}
}

// connect returns a function that uses the stream until it ends.
func (c streamClient) connect(ctx context.Context, addr string) (listen func(), err error) {
	if c.library.Dial != nil {
		socket, err := c.library.Dial(ctx, "ws://"+addr+c.path)
		return func() { c.converse(ctx, socket) }, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+c.path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "text/event-stream")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, fmt.Errorf("status %s", response.Status)
	}
	return func() {
		for lines := bufio.NewScanner(response.Body); lines.Scan(); {
			c.heard.Store(true)
		}
		_ = response.Body.Close()
	}, nil
}

// converse sends messages, each of which counts as a request that succeeded if it comes back.
func (c streamClient) converse(ctx context.Context, socket Socket) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for socket.Send(strconv.FormatInt(c.requests.Add(1), 10)) == nil && retry.Sleep(ctx, retry.Jitter(messagePeriod)) == nil {
			continue
		}
		_ = socket.Close()
	}()
	for id, err := socket.Receive(); err == nil; id, err = socket.Receive() {
		c.succeeded.Store(id, true)
		c.heard.Store(true)
	}
}
