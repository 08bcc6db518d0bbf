package shardhttp_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/shardhttp"
)

var patient = balance.PoolConfig{Cooldown: time.Hour}

func TestNoRequestFailsThroughAJoinALeaveACrashAndAReturn(t *testing.T) {
	f := startFleet(t, 5, balance.PoolConfig{Cooldown: 10 * time.Millisecond, Factor: math.Inf(1)}, echo)
	require.NoError(t, f.pool.Update(f.nodes[:4]))
	proxy := f.startProxy(t)
	ctx, stop := context.WithCancel(t.Context())
	var background sync.WaitGroup
	for worker := range 4 {
		background.Add(1)
		go func() {
			defer background.Done()
			for i := 0; ctx.Err() == nil; i++ {
				_, err := text(proxy.Client().Get(fmt.Sprintf("%s/?key=%d-%d", proxy.URL, worker, i)))
				assert.NoError(t, err)
			}
		}()
	}
	defer background.Wait()
	defer stop()
	requirePlacedOn := func(nodes ...sharding.Node) {
		t.Helper()
		ring := must(sharding.NewRing(nodes))
		for i := range 100 {
			require.Equal(t, ring.Locate(strconv.Itoa(i)), must(f.get(strconv.Itoa(i))))
		}
	}
	requirePlacedOn(f.nodes[:4]...)
	require.NoError(t, f.pool.Update(f.nodes))
	requirePlacedOn(f.nodes...)
	require.NoError(t, f.pool.Update(f.nodes[1:]))
	requirePlacedOn(f.nodes[1:]...)

	f.backends["n1"].crash()
	requirePlacedOn(f.nodes[2:]...)
	assert.Equal(t, 1, f.down())
	f.backends["n1"].crashed.Store(false)
	eventually(t, func() bool { return f.down() == 0 })
	requirePlacedOn(f.nodes[1:]...)
}

func TestEvenRequestsReachTheirOwners(t *testing.T) {
	const workers, each = 32, 100
	f := startFleet(t, 10, balance.PoolConfig{}, func(id string, w http.ResponseWriter, r *http.Request) {
		time.Sleep(time.Millisecond) // its work
		echo(id, w, r)
	})
	ring := must(sharding.NewRing(f.nodes))
	var (
		home atomic.Int64
		wg   sync.WaitGroup
	)
	for worker := range workers {
		wg.Add(1)
		go func() {
			defer wg.Done()
			for i := range each {
				if key := fmt.Sprint(worker, "-", i); must(f.get(key)) == ring.Locate(key) {
					home.Add(1)
				}
			}
		}()
	}
	wg.Wait()
	t.Log(home.Load(), "of", workers*each)
	assert.GreaterOrEqual(t, home.Load(), int64(workers*each*95/100))
}

// A stream is a body that cannot be had again.
type stream struct {
	io.Reader
	closes atomic.Int64
}

func (s *stream) Close() error {
	s.closes.Add(1)
	return nil
}

func TestAnUnsentWriteGoesElsewhereWithItsBody(t *testing.T) {
	f := startFleet(t, 3, patient, echo)
	owner, proxy := f.owner("k"), f.startProxy(t)
	owner.crash()
	streamed := &stream{Reader: strings.NewReader(" body")}
	for _, send := range []func() (*http.Response, error){
		func() (*http.Response, error) { return f.client.Do(request("POST", "k", strings.NewReader(" body"))) },
		func() (*http.Response, error) { return f.client.Do(request("POST", "k", streamed)) },
		func() (*http.Response, error) {
			return proxy.Client().Post(proxy.URL+"/?key=k", "", strings.NewReader(" body"))
		},
	} {
		f.pool.MarkUp(owner.node.ID)
		assert.Regexp(t, `^n\d body$`, must(text(send())))
		assert.Equal(t, 1, f.down())
	}
	assert.EqualValues(t, 3, f.requests())
	eventually(t, func() bool { return streamed.closes.Load() == 1 })
}

func TestABodyIsClosedOnceWhenNoNodeTakesIt(t *testing.T) {
	f := startFleet(t, 2, patient, echo)
	for _, disable := range []func(*backend){(*backend).crash, func(b *backend) { f.pool.MarkDown(b.node.ID) }} {
		for _, b := range f.backends {
			disable(b)
		}
		body := &stream{Reader: strings.NewReader("body")}
		_, err := text(f.client.Do(request("POST", "k", body)))
		assert.ErrorIs(t, err, balance.ErrUnavailable)
		assert.EqualValues(t, 1, body.closes.Load())
	}
}

func TestOnlyASafeRequestIsSentTwice(t *testing.T) {
	for method, sends := range map[string]int64{"GET": 2, "HEAD": 2, "POST": 1, "PUT": 1, "DELETE": 1} {
		var first atomic.Bool
		f := startFleet(t, 3, patient, func(string, http.ResponseWriter, *http.Request) {
			if !first.Swap(true) {
				panic(http.ErrAbortHandler)
			}
		})
		_, err := text(f.client.Do(request(method, "k", nil)))
		assert.Equal(t, sends == 1, err != nil, method)
		assert.Equal(t, sends, f.requests(), method)
		assert.Zero(t, f.inFlight())
	}
}

// net/http itself sends such a request again, and reports only that it could not connect.
func TestAWriteWithAnIdempotencyKeyStaysWithTheNodeThatTookIt(t *testing.T) {
	var f *fleet
	f = startFleet(t, 3, patient, func(id string, _ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			f.backends[id].crashed.Store(true)
			panic(http.ErrAbortHandler)
		}
	})
	must(f.get("k"))
	req := request("POST", "k", nil)
	req.Header.Set("Idempotency-Key", "1")
	_, err := text(f.client.Do(req))
	assert.Error(t, err)
	assert.EqualValues(t, 2, f.requests())
}

func TestAFailedHandshakeSentNothing(t *testing.T) {
	f := startFleet(t, 2, patient, echo)
	owner := f.owner("k")
	for i, node := range f.nodes {
		if f.nodes[i].Addr = "http://" + node.Addr + "/"; node == owner.node {
			f.nodes[i].Addr = "https://" + node.Addr
		}
	}
	require.NoError(t, f.pool.Update(f.nodes))
	assert.NotEqual(t, owner.node.ID, must(text(f.client.Do(request("POST", "k", nil)))))
}

func TestStatusesThatEject(t *testing.T) {
	for status, down := range map[int]int{404: 0, 429: 0, 500: 0, 502: 1, 503: 1, 504: 1} {
		f := startFleet(t, 3, patient, func(_ string, w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
		for range 5 {
			_, err := f.get("k")
			require.EqualError(t, err, fmt.Sprint("status ", status))
		}
		assert.Equal(t, down, f.down(), status)
		assert.EqualValues(t, 5, f.requests())
	}
}

func TestANodeThatHangsIsEjectedAlone(t *testing.T) {
	f := startFleet(t, 5, patient, func(_ string, _ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	f.client.Timeout = 20 * time.Millisecond
	for f.down() == 0 {
		_, err := f.get("k")
		var timeout net.Error
		require.True(t, errors.As(err, &timeout) && timeout.Timeout(), err)
	}
	assert.Equal(t, 1, f.down())
	assert.Equal(t, f.owner("k").requests.Load(), f.requests())
}

func TestTheCallersFaultsEjectNoNode(t *testing.T) {
	var cancel atomic.Value
	f := startFleet(t, 3, balance.PoolConfig{Failures: 1, Cooldown: time.Hour}, func(id string, w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete {
			cancel.Load().(context.CancelFunc)()
			<-r.Context().Done()
		}
		echo(id, w, r)
	})
	badHeader := request("GET", "k", nil)
	badHeader.Header.Set("Name", "line\nbreak")
	ctx, stop := context.WithCancel(t.Context())
	cancel.Store(stop)
	for want, req := range map[string]*http.Request{
		"invalid header":   badHeader,
		"unexpected EOF":   request("POST", "k", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))),
		"context canceled": request("DELETE", "k", nil).WithContext(ctx),
	} {
		_, err := text(f.client.Do(req))
		assert.ErrorContains(t, err, want)
		assert.Zero(t, f.down(), want)
		assert.Zero(t, f.inFlight(), want)
	}
}

func TestAStreamIsLoadUntilItEnds(t *testing.T) {
	end := make(chan struct{})
	f := startFleet(t, 3, patient, func(_ string, w http.ResponseWriter, _ *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-end
	})
	read, closed := must(f.client.Do(request("GET", "k", nil))), must(f.client.Do(request("GET", "k", nil)))
	assert.Equal(t, 2, f.inFlight())
	assert.NoError(t, closed.Body.Close())
	assert.Equal(t, 1, f.inFlight())
	close(end)
	must(io.ReadAll(read.Body))
	assert.Zero(t, f.inFlight())
	assert.NoError(t, read.Body.Close())
	assert.Zero(t, f.inFlight())
}

func TestAnUpgradeThroughAProxyIsLoadUntilItCloses(t *testing.T) {
	f := startFleet(t, 3, patient, func(_ string, w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.Copy(conn, buffered.Reader)
			_ = conn.Close()
		}
	})
	f.owner("k").crash()
	proxy := f.startProxy(t)
	req := must(http.NewRequest(http.MethodGet, proxy.URL+"/?key=k", nil))
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
	resp := must(proxy.Client().Do(req))
	require.Equal(t, http.StatusSwitchingProtocols, resp.StatusCode)
	fmt.Fprintln(resp.Body.(io.Writer), "ping")
	assert.Equal(t, "ping\n", must(bufio.NewReader(resp.Body).ReadString('\n')))
	assert.Equal(t, 1, f.inFlight())
	assert.NoError(t, resp.Body.Close())
	eventually(t, func() bool { return f.inFlight() == 0 })
}

func TestOnlyTheAddressChanges(t *testing.T) {
	f := startFleet(t, 3, patient, func(_ string, w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host, r.RequestURI) })
	req := must(http.NewRequest(http.MethodGet, service+"/a%2Fb?key=k", nil))
	assert.Equal(t, "service.test/a%2Fb?key=k", must(text(f.client.Do(req))))
	assert.Equal(t, service+"/a%2Fb?key=k", req.URL.String())
}

func TestRedirectsLeaveThePoolOnlyForAnotherHost(t *testing.T) {
	f := startFleet(t, 3, patient, func(id string, w http.ResponseWriter, r *http.Request) {
		if to := r.URL.Query().Get("to"); to != "" {
			http.Redirect(w, r, to, http.StatusFound)
			return
		}
		echo(id, w, r)
	})
	outsider := f.nodes[2]
	f.nodes = f.nodes[:2]
	require.NoError(t, f.pool.Update(f.nodes))
	for to, want := range map[string]string{
		"/?key=j": f.owner("j").node.ID, service + "/?key=j": f.owner("j").node.ID, "http://" + outsider.Addr: outsider.ID,
	} {
		assert.Equal(t, want, must(f.get("k&to="+to)), to)
	}
}

func TestRequestsWithoutAKeyAreSpread(t *testing.T) {
	f := startFleet(t, 3, patient, echo)
	served := map[string]bool{}
	for range 100 {
		served[must(f.get(""))] = true
	}
	assert.Len(t, served, 3)
}

func TestHTTP2OverTLS(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { echo(r.Proto, w, r) }))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	pool := must(balance.NewPool(sharding.Nodes(server.Listener.Addr().String(), refusingAddr(t)), patient))
	client := http.Client{Transport: shardhttp.NewTransport(pool, byQuery, server.Client().Transport)}
	for i := range 30 {
		body := &stream{Reader: strings.NewReader(" body")}
		assert.Equal(t, "HTTP/2.0 body", must(text(client.Post(fmt.Sprint("https://service.test/?key=", i), "", body))))
	}
}

func TestMistakesAreNamed(t *testing.T) {
	f := startFleet(t, 1, patient, echo)
	addr := f.nodes[0].Addr
	for _, bad := range []string{addr + "/api", "http://" + addr + "/api", "http://user:secret@" + addr, "//" + addr} {
		require.NoError(t, f.pool.Update([]sharding.Node{{ID: "a", Addr: bad}}))
		_, err := f.get("k")
		assert.ErrorContains(t, err, `the Addr of node "a" is neither`)
	}
	_, err := text(shardhttp.NewTransport(f.pool, nil, f.base).RoundTrip(request("GET", "k", nil)))
	assert.ErrorIs(t, err, balance.ErrInvalid)
}

func BenchmarkGet(b *testing.B) {
	f := startFleet(b, 1, patient, echo)
	for name, transport := range map[string]http.RoundTripper{"net/http": f.base, "shardhttp": f.client.Transport} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			req := must(http.NewRequest(http.MethodGet, f.backends["n0"].server.URL+"/?key=k", nil))
			for b.Loop() {
				must(text(transport.RoundTrip(req)))
			}
		})
	}
}
