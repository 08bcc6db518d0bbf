//go:build linux

package ownertest

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/ownership"
)

// Processes runs instances as processes, under traffic, and pauses, kills and
// restarts them. It must be all that a top-level test does, since each process
// runs that test again. start starts the server.
func Processes(t *testing.T, open Opener, start func() (server string)) {
	if text := os.Getenv(instanceVariable); text != "" {
		serve(t, open, text, nil)
		return
	}
	server, test := start(), t.Name()
	begin := func(t *testing.T, ttl time.Duration) *fleet {
		return newFleet(t, test, open, settings{Server: server, TTL: ttl, Slots: 24})
	}
	t.Run("a pause and a kill give no slot two owners", func(t *testing.T) { begin(t, 2*time.Second).pauseAndKill() })
	t.Run("a rolling restart fails no request", func(t *testing.T) { begin(t, 20*time.Second).rollingRestart() })
}

type process struct {
	*exec.Cmd
	id, addr string
}

type fleet struct {
	t        testing.TB
	test     string
	settings settings
	store    ownership.Store
	client   http.Client
	started  int

	balancer sync.RWMutex // held for each request
	live     []process    // the oldest first

	requests  atomic.Int64
	slowest   atomic.Int64 // of the requests that succeeded, in nanoseconds
	succeeded sync.Map     // of request IDs
}

// newFleet starts three instances, each of which runs the test of that name.
func newFleet(t testing.TB, test string, open Opener, s settings) *fleet {
	s.Group, s.Journal = strconv.Itoa(rand.Int()), filepath.Join(t.TempDir(), "journal")
	f := &fleet{t: t, test: test, settings: s, store: open(t, s.Server, s.Group), client: http.Client{Timeout: patience}}
	for range 3 {
		f.start()
	}
	f.awaitShares()
	return f
}

func (f *fleet) start() {
	f.started++
	f.settings.ID = strconv.Itoa(f.started)
	text, err := json.Marshal(f.settings)
	require.NoError(f.t, err)
	cmd := exec.Command(os.Args[0], "-test.run=^"+f.test+"$")
	cmd.Env, cmd.Stderr = append(os.Environ(), instanceVariable+"="+string(text)), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.StdoutPipe()
	require.NoError(f.t, err)
	require.NoError(f.t, cmd.Start())
	f.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	lines := bufio.NewReader(out)
	line, _ := lines.ReadString('\n')
	addr, listens := strings.CutPrefix(strings.TrimSpace(line), listening)
	if !listens {
		rest, _ := io.ReadAll(lines)
		require.Fail(f.t, "an instance did not start", "%s%s", line, rest)
	}
	f.admit(process{cmd, f.settings.ID, addr})
}

func (f *fleet) admit(p process) {
	f.balancer.Lock()
	defer f.balancer.Unlock()
	f.live = append(f.live, p)
}

// withdraw takes the oldest instance out of the load balancer.
func (f *fleet) withdraw() process {
	f.balancer.Lock()
	defer f.balancer.Unlock()
	oldest := f.live[0]
	f.live = f.live[1:]
	f.client.CloseIdleConnections()
	return oldest
}

// awaitShares waits until the live instances, and only they, share all slots.
func (f *fleet) awaitShares() {
	require.Eventually(f.t, func() bool {
		status, err := ownership.ReadStatus(f.t.Context(), f.store)
		return err == nil && status.Unowned+status.Moving == 0 && len(status.Members) == len(f.live) &&
			!slices.ContainsFunc(status.Members, func(m ownership.MemberStatus) bool { return m.Slots < f.settings.Slots/len(f.live) })
	}, patience, 20*time.Millisecond)
}

func (f *fleet) request(ctx context.Context, p process, query string) (servedBy string, err error) {
	id := strconv.FormatInt(f.requests.Add(1), 10)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+p.addr+"/?"+query, strings.NewReader(id))
	if err != nil {
		return "", err
	}
	began := time.Now()
	response, err := f.client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "", err
	}
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", response.Status, body)
	}
	f.succeeded.Store(id, true)
	for took, old := int64(time.Since(began)), f.slowest.Load(); took > old && !f.slowest.CompareAndSwap(old, took); {
		old = f.slowest.Load()
	}
	return string(body), nil
}

// traffic sends requests until the function that it returns is called.
func (f *fleet) traffic(timeout time.Duration, failed func(error)) (stop func()) {
	var stopped atomic.Bool
	var clients sync.WaitGroup
	for range 4 {
		clients.Add(1)
		go func() {
			defer clients.Done()
			for !stopped.Load() {
				f.balancer.RLock()
				ctx, cancel := context.WithTimeout(context.Background(), timeout)
				if _, err := f.request(ctx, f.live[rand.IntN(len(f.live))], "key="+strconv.Itoa(rand.Int())); err != nil {
					failed(err)
				}
				cancel()
				f.balancer.RUnlock()
			}
		}()
	}
	stop = func() {
		stopped.Store(true)
		clients.Wait()
	}
	f.t.Cleanup(stop)
	return stop
}

// keyOf returns the query for a key that an instance serves.
func (f *fleet) keyOf(p process) (query string) {
	require.Eventually(f.t, func() bool {
		query = "key=" + strconv.Itoa(rand.Int())
		servedBy, _ := f.request(f.t.Context(), p, query)
		return servedBy == p.id
	}, patience, time.Millisecond)
	return query
}

// awaitOwner tries again, because a member that has yet to read the new table
// forwards to the old owner, which does not answer.
func (f *fleet) awaitOwner(key string) {
	require.Eventually(f.t, func() bool {
		ctx, cancel := context.WithTimeout(f.t.Context(), 2*time.Second)
		defer cancel()
		_, err := f.request(ctx, f.live[0], key)
		return err == nil
	}, patience, time.Millisecond, "the key has a new owner")
}

func (f *fleet) pauseAndKill() {
	stop := f.traffic(200*time.Millisecond, func(error) {})

	paused := f.withdraw()
	key, reply := f.keyOf(paused), make(chan error, 1)
	go func() {
		_, err := f.request(f.t.Context(), paused, key+"&pause=1")
		reply <- err
	}()
	f.awaitShares()
	f.awaitOwner(key)
	require.NoError(f.t, paused.Process.Signal(syscall.SIGCONT))
	assert.ErrorContains(f.t, <-reply, "lost the key", "the call that was paused must not succeed")
	f.admit(paused)
	f.awaitShares()

	killed := f.withdraw()
	key = f.keyOf(killed)
	require.NoError(f.t, killed.Process.Kill())
	f.awaitShares()
	f.awaitOwner(key)

	stop()
	f.checkJournal()
}

func (f *fleet) rollingRestart() {
	stop := f.traffic(patience, func(err error) { f.t.Error(err) })
	f.settings.Release = "next"
	for range 3 {
		f.replaceOldest()
	}
	f.awaitShares()
	stop()
	f.checkJournal()
}

// replaceOldest returns how long the old instance took to exit.
func (f *fleet) replaceOldest() time.Duration {
	f.start()
	old := f.withdraw()
	began := time.Now()
	require.NoError(f.t, old.Process.Signal(syscall.SIGTERM))
	require.NoError(f.t, old.Wait())
	return time.Since(began)
}

// checkJournal expects rising tokens, and each request that succeeded to have run
// once, under the token last opened. It counts by kind the long calls that were told of a move.
func (f *fleet) checkJournal() (moved map[string]int) {
	journal, err := os.ReadFile(f.settings.Journal)
	require.NoError(f.t, err)
	opened := make([]uint64, f.settings.Slots)
	moved = map[string]int{}
	ran := map[string]int{}
	for line := range strings.Lines(string(journal)) {
		var what string
		var g ownership.Grant
		_, err := fmt.Sscan(line, &what, &g.Slot, &g.Token)
		require.NoError(f.t, err, line)
		if what == opening {
			require.Greater(f.t, g.Token, opened[g.Slot], line)
			opened[g.Slot] = g.Token
		} else if kind, ok := strings.CutPrefix(what, told); ok {
			require.Equal(f.t, opened[g.Slot], g.Token, "two owners: %s", line)
			moved[kind]++
		} else if _, ok := f.succeeded.Load(what); ok {
			require.Equal(f.t, opened[g.Slot], g.Token, "two owners: %s", line)
			ran[what]++
		}
	}
	for id := range f.succeeded.Range {
		require.Equal(f.t, 1, ran[id.(string)], "request %s", id)
	}
	require.NotEmpty(f.t, ran)
	f.t.Logf("%d of %d requests succeeded", len(ran), f.requests.Load())
	return moved
}
