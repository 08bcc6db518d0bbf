package shardhttp_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/shardhttp"
)

// startPool returns a pool of three servers, each of which answers with its ID.
func startPool() (pool *balance.Pool, stop func()) {
	nodes := sharding.Nodes("a", "b", "c")
	servers := make([]*httptest.Server, len(nodes))
	for i, node := range nodes {
		servers[i] = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, node.ID) }))
		nodes[i].Addr = servers[i].URL
	}
	return must(balance.NewPool(nodes, balance.PoolConfig{})), func() {
		for _, server := range servers {
			server.Close()
		}
	}
}

func ExampleNewTransport() {
	pool, stop := startPool()
	defer stop()

	byPath := func(r *http.Request) string { return r.URL.Path }
	client := &http.Client{Transport: shardhttp.NewTransport(pool, byPath, nil)}
	resp, err := client.Get("http://thumbs/photos/7")

	fmt.Println(text(resp, err))
	// Output: c <nil>
}

func ExampleNewTransport_proxy() {
	pool, stop := startPool()
	defer stop()
	byPath := func(r *http.Request) string { return r.URL.Path }

	proxy := &httputil.ReverseProxy{
		Rewrite:   (*httputil.ProxyRequest).SetXForwarded,
		Transport: shardhttp.NewTransport(pool, byPath, nil),
	}

	page := httptest.NewRecorder()
	proxy.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/photos/7", nil))
	fmt.Println(page.Body)
	// Output: c
}
