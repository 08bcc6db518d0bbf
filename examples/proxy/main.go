// Proxy is an HTTP routing tier. It starts backends and a proxy on loopback, then
// shows a join, a hot key, a crash and a return.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/shardhttp"
)

// newProxy is all that a real one needs. It keeps no state that matters, so any
// number can run side by side.
func newProxy(pool *balance.Pool) http.Handler {
	byPath := func(r *http.Request) string { return r.URL.Path }
	return &httputil.ReverseProxy{
		Rewrite:   (*httputil.ProxyRequest).SetXForwarded,
		Transport: shardhttp.NewTransport(pool, byPath, nil),
	}
}

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	var nodes []sharding.Node
	backends := map[string]*backend{}
	for _, id := range []string{"a", "b", "c", "d"} {
		backends[id] = startBackend(id)
		defer backends[id].Close()
		nodes = append(nodes, sharding.Node{ID: id, Addr: backends[id].URL})
	}
	const cooldown = 100 * time.Millisecond
	pool, err := balance.NewPool(nodes[:3], balance.PoolConfig{Cooldown: cooldown})
	if err != nil {
		return err
	}
	defer pool.Close()
	proxy := httptest.NewServer(newProxy(pool))
	defer proxy.Close()
	v := visitor{proxy: proxy.URL}

	fmt.Fprintln(out, "twelve paths on three nodes:", v.twelvePaths())
	if err := pool.Update(nodes); err != nil {
		return err
	}
	fmt.Fprintln(out, "d joins:                    ", v.twelvePaths())
	backends["a"].crashed.Store(true)
	fmt.Fprintln(out, "a crashes:                  ", v.twelvePaths())
	backends["a"].crashed.Store(false)
	time.Sleep(8 * cooldown) // the longest wait for a trial
	fmt.Fprintln(out, "a returns:                  ", v.twelvePaths())
	fmt.Fprintln(out, "100 streams of one path:    ", v.streams(100))
	return v.err
}
