package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"

	"github.com/sharding/sharding"
)

const (
	servedBy      = "Served-By"
	forwardedBy   = "Forwarded-By"
	maxValueBytes = 64 << 10
)

// A cluster is a replicated key-value store, with a server on loopback for each node.
type cluster struct {
	layout   *sharding.Slots
	backends map[string]*backend
	writing  sync.Mutex // gives all copies their writes in one order
}

type backend struct {
	id      string
	cluster *cluster
	server  *httptest.Server

	mu     sync.Mutex
	values map[string][]byte
}

func startCluster(nodes []sharding.Node, replicas int) (c *cluster, err error) {
	c = &cluster{backends: map[string]*backend{}}
	for i, node := range nodes {
		b := &backend{id: node.ID, cluster: c, values: map[string][]byte{}}
		mux := http.NewServeMux()
		mux.HandleFunc("GET /kv/{key}", b.read)
		mux.HandleFunc("PUT /kv/{key}", b.write)
		b.server = httptest.NewUnstartedServer(mux)
		nodes[i].Addr = "http://" + b.server.Listener.Addr().String()
		c.backends[b.id] = b
	}
	if c.layout, err = sharding.NewSlots(nodes, sharding.WithReplicas(replicas)); err != nil {
		c.close()
		return nil, err
	}
	for _, b := range c.backends {
		b.server.Start()
	}
	return c, nil
}

func (c *cluster) close() {
	for _, b := range c.backends {
		b.server.Close()
	}
}

func (c *cluster) owners(key string) []string { return c.layout.Owners(c.layout.Slot(key)) }

func (b *backend) read(w http.ResponseWriter, r *http.Request) {
	key := r.PathValue("key")
	owners := b.cluster.owners(key)
	if r.URL.Query().Has("leader") {
		owners = owners[:1]
	}
	if !slices.Contains(owners, b.id) {
		b.forward(w, r, owners[0])
		return
	}
	b.mu.Lock()
	value, found := b.values[key]
	b.mu.Unlock()
	if !found {
		http.NotFound(w, r)
		return
	}
	writeValue(w, b.id, value)
}

func (b *backend) write(w http.ResponseWriter, r *http.Request) {
	key := r.PathValue("key")
	owners := b.cluster.owners(key)
	if owners[0] != b.id {
		b.forward(w, r, owners[0])
		return
	}
	value, err := readValue(w, r)
	if err != nil {
		return
	}
	b.cluster.replicate(key, value)
	writeValue(w, b.id, nil)
}

// replicate stands in for the database's own replication.
func (c *cluster) replicate(key string, value []byte) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for _, id := range c.owners(key) {
		b := c.backends[id]
		b.mu.Lock()
		b.values[key] = value
		b.mu.Unlock()
	}
}

// forward passes on a request that b does not own. One hop is allowed, so that
// backends which disagree on the layout cannot pass it round for ever.
func (b *backend) forward(w http.ResponseWriter, r *http.Request, owner string) {
	if r.Header.Get(forwardedBy) != "" {
		http.Error(w, b.id+" does not own this key", http.StatusMisdirectedRequest)
		return
	}
	target := &url.URL{Scheme: "http", Host: b.cluster.backends[owner].server.Listener.Addr().String()}
	reverse := httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		r.Out.Header.Set(forwardedBy, b.id)
	}}
	w.Header().Set(forwardedBy, b.id)
	reverse.ServeHTTP(w, r)
}

// readValue answers the request itself if it fails.
func readValue(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	value, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxValueBytes))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
	return value, err
}

func writeValue(w http.ResponseWriter, source string, value []byte) {
	w.Header().Set(servedBy, source)
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = w.Write(value) // nobody is left to tell of a failure
}
