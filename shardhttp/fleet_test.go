package shardhttp_test

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/shardhttp"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A handler serves a request as the node with an ID.
type handler func(id string, w http.ResponseWriter, r *http.Request)

func echo(id string, w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprint(w, id, string(body))
}

// A backend keeps its port through a crash, so that nothing else can take it.
type backend struct {
	node     sharding.Node
	server   *httptest.Server
	crashed  atomic.Bool
	requests atomic.Int64
}

// crash breaks the backend's connections, and has new ones refused.
func (b *backend) crash() {
	b.crashed.Store(true)
	b.server.CloseClientConnections()
}

type fleet struct {
	backends map[string]*backend
	nodes    []sharding.Node
	pool     *balance.Pool
	base     *http.Transport
	client   *http.Client
}

func byQuery(r *http.Request) string { return r.URL.Query().Get("key") }

func startFleet(t testing.TB, size int, cfg balance.PoolConfig, serve handler) *fleet {
	f, byAddr := &fleet{backends: map[string]*backend{}}, map[string]*backend{}
	for i := range size {
		b := &backend{node: sharding.Node{ID: fmt.Sprint("n", i)}}
		b.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if b.crashed.Load() {
				panic(http.ErrAbortHandler)
			}
			b.requests.Add(1)
			serve(b.node.ID, w, r)
		}))
		t.Cleanup(b.server.Close)
		b.node.Addr = b.server.Listener.Addr().String()
		f.backends[b.node.ID], byAddr[b.node.Addr], f.nodes = b, b, append(f.nodes, b.node)
	}
	refusing := refusingAddr(t)
	f.base = &http.Transport{MaxIdleConnsPerHost: 64, Dial: func(network, addr string) (net.Conn, error) {
		b := byAddr[addr]
		if b == nil {
			return nil, fmt.Errorf("%s is not of this test", addr)
		}
		if b.crashed.Load() {
			addr = refusing
		}
		return net.Dial(network, addr)
	}}
	f.pool = must(balance.NewPool(f.nodes, cfg))
	f.client = &http.Client{Transport: shardhttp.NewTransport(f.pool, byQuery, f.base)}
	t.Cleanup(f.client.CloseIdleConnections)
	return f
}

// refusingAddr returns a port that the test holds, but does not listen on: the
// near end of a connection of its own.
func refusingAddr(t testing.TB) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}}
	conn := must(dialer.Dial("tcp", listener.Addr().String()))
	t.Cleanup(func() { _, _ = conn.Close(), listener.Close() })
	return conn.LocalAddr().String()
}

func (f *fleet) startProxy(t testing.TB) *httptest.Server {
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: (*httputil.ProxyRequest).SetXForwarded, Transport: f.client.Transport, ErrorLog: log.New(io.Discard, "", 0),
	})
	t.Cleanup(proxy.Close)
	return proxy
}

func (f *fleet) owner(key string) *backend {
	return f.backends[must(sharding.NewRing(f.nodes)).Locate(key)]
}

func (f *fleet) requests() (n int64) {
	for _, b := range f.backends {
		n += b.requests.Load()
	}
	return n
}

func (f *fleet) state() (inFlight, down int) {
	for _, s := range f.pool.Status() {
		if inFlight += s.InFlight; !s.Up {
			down++
		}
	}
	return inFlight, down
}

func (f *fleet) inFlight() int {
	n, _ := f.state()
	return n
}

func (f *fleet) down() int {
	_, n := f.state()
	return n
}

const service = "http://service.test"

func request(method, key string, body io.Reader) *http.Request {
	return must(http.NewRequest(method, service+"/?key="+key, body))
}

func text(resp *http.Response, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("status %d", resp.StatusCode)
	}
	return string(body), err
}

func (f *fleet) get(key string) (string, error) {
	return text(f.client.Do(request(http.MethodGet, key, nil)))
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, time.Millisecond)
}
