package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
)

const servedBy = "Served-By"

// A backend answers with its ID. Its responses to /live stay open.
type backend struct {
	*httptest.Server
	crashed atomic.Bool
}

func startBackend(id string) *backend {
	b := new(backend)
	b.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if b.crashed.Load() {
			panic(http.ErrAbortHandler) // drops the connection
		}
		w.Header().Set(servedBy, id)
		if r.URL.Path == "/live" && http.NewResponseController(w).Flush() == nil {
			<-r.Context().Done()
		}
	}))
	return b
}

// A visitor sends requests to the proxy, and gathers their errors.
type visitor struct {
	proxy string
	err   error
}

func (v *visitor) open(path string) (node string, hangUp func()) {
	resp, err := http.Get(v.proxy + path)
	if err != nil {
		v.err = errors.Join(v.err, err)
		return "", func() {}
	}
	return resp.Header.Get(servedBy), func() { v.err = errors.Join(v.err, resp.Body.Close()) }
}

func (v *visitor) twelvePaths() (nodes []string) {
	for i := range 12 {
		node, hangUp := v.open(fmt.Sprint("/photos/", i))
		hangUp()
		nodes = append(nodes, node)
	}
	return nodes
}

// streams returns how many each node holds once all are open.
func (v *visitor) streams(n int) map[string]int {
	held := map[string]int{}
	for range n {
		node, hangUp := v.open("/live")
		defer hangUp()
		held[node]++
	}
	return held
}
