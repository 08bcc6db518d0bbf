// Proxy is a stateless HTTP routing tier. It starts four backends and a proxy on
// loopback, then shows read/write splitting, a backend forwarding what it does
// not own, a cache for hot reads, shedding and failover.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sharding/sharding"
)

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	t, err := startTour(out)
	if err != nil {
		return err
	}
	defer t.close()
	t.splitting()
	t.forwarding()
	t.caching()
	t.shedding()
	t.failover()
	return t.err
}

// A tour sends requests for one key, and prints what becomes of them.
type tour struct {
	out     io.Writer
	cluster *cluster
	proxy   *httptest.Server
	url     string       // of the key, on the proxy
	elapsed atomic.Int64 // the proxy's clock, which the tour moves instead of waiting
	err     error
}

const tourKey = "ada"

func startTour(out io.Writer) (*tour, error) {
	cluster, err := startCluster([]sharding.Node{
		{ID: "east1", Zone: "east"}, {ID: "east2", Zone: "east"},
		{ID: "west1", Zone: "west"}, {ID: "north1", Zone: "north"},
	}, 3)
	if err != nil {
		return nil, err
	}
	t := &tour{out: out, cluster: cluster}
	p, err := newProxy(cluster.layout, "west", func() time.Time { return time.Unix(0, t.elapsed.Load()) })
	if err != nil {
		cluster.close()
		return nil, err
	}
	t.proxy = httptest.NewServer(p.handler())
	t.url = t.proxy.URL + "/kv/" + tourKey
	return t, nil
}

func (t *tour) close() {
	t.proxy.Close()
	t.cluster.close()
}

func (t *tour) splitting() {
	owners := t.cluster.owners(tourKey)
	fmt.Fprintf(t.out, "The proxy is in zone west. Key %s has leader %s and followers %v.\n", tourKey, owners[0], owners[1:])
	t.print("write", send(http.MethodPut, t.url, "v1"))
	t.print("read", get(t.url))
	t.print("read from the leader", get(t.url+"?leader"))
}

func (t *tour) forwarding() {
	for id, b := range t.cluster.backends {
		if !slices.Contains(t.cluster.owners(tourKey), id) {
			t.print("write to the wrong node", send(http.MethodPut, b.server.URL+"/kv/"+tourKey, "v2"))
		}
	}
}

func (t *tour) caching() {
	for range 150 {
		t.elapsed.Add(int64(10 * time.Millisecond))
		t.err = errors.Join(t.err, get(t.url).err)
	}
	t.print("read while hot", get(t.url))
	t.elapsed.Add(int64(time.Minute))
	t.print("read a minute later", get(t.url))
}

// shedding stalls the leader and sends it one request too many.
func (t *tour) shedding() {
	leader := t.cluster.backends[t.cluster.owners(tourKey)[0]]
	replies := make(chan reply)
	leader.mu.Lock()
	for range maxInFlight + 1 {
		go func() { replies <- get(t.url + "?leader") }()
	}
	t.print("read from a stalled leader", <-replies)
	leader.mu.Unlock()
	for range maxInFlight {
		t.err = errors.Join(t.err, (<-replies).err)
	}
}

func (t *tour) failover() {
	t.cluster.backends["west1"].server.Close()
	t.print("read with west1 down", get(t.url))
	t.cluster.backends[t.cluster.owners(tourKey)[0]].server.Close()
	t.print("write with the leader down", send(http.MethodPut, t.url, "v3"))
	t.print("the same write again", send(http.MethodPut, t.url, "v3"))
	t.print("read with both down", get(t.url))
}

func (t *tour) print(step string, r reply) {
	t.err = errors.Join(t.err, r.err)
	fmt.Fprintf(t.out, "%-27s %s\n", step, r.summary)
}

type reply struct {
	summary string
	err     error
}

func get(url string) reply { return send(http.MethodGet, url, "") }

func send(method, url, body string) reply {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return reply{err: err}
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return reply{err: err}
	}
	text, err := io.ReadAll(response.Body)
	summary := strings.TrimSpace(fmt.Sprintf("%d %s", response.StatusCode, text))
	if node := response.Header.Get(servedBy); node != "" {
		summary += " from " + node
	}
	if node := response.Header.Get(forwardedBy); node != "" {
		summary += ", forwarded by " + node
	}
	return reply{summary, errors.Join(err, response.Body.Close())}
}
