package shardgrpc_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	_ "google.golang.org/grpc/balancer/ringhash"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
)

// rivals returns a function that makes one call, for this package and for ring_hash.
func rivals(b *testing.B, f *fleet) (ours, theirs func(key string)) {
	ctx := context.Background()
	pooled := f.dial(b, listing(f.names...), byDefault)
	hashed := f.dial(b, listing(f.names...),
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"ring_hash_experimental": {"requestHashHeader": "key"}}]}`))
	ours = func(key string) { must(pooled.call(ctx, key)) }
	theirs = func(key string) {
		must(hashed.UnaryCall(metadata.AppendToOutgoingContext(ctx, "key", key), &testpb.SimpleRequest{}))
	}
	for i := range 200 { // connect to every server
		ours(strconv.Itoa(i))
		theirs(strconv.Itoa(i))
	}
	return ours, theirs
}

// BenchmarkCall takes turns between the two, so that both meet the same noise, and gives medians.
func BenchmarkCall(b *testing.B) {
	ours, theirs := rivals(b, startFleet(b, 10))
	var times [2][]time.Duration
	for b.Loop() {
		for i, call := range []func(string){ours, theirs} {
			key, start := strconv.Itoa(rand.Int()), time.Now()
			call(key)
			times[i] = append(times[i], time.Since(start))
		}
	}
	for i, unit := range []string{"shardgrpc-ns/call", "ring_hash-ns/call"} {
		slices.Sort(times[i])
		b.ReportMetric(float64(times[i][len(times[i])/2]), unit)
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkHotKey has 100 callers give one key 40% of their calls. Each of ten
// servers serves two calls at a time, for 4 ms each.
func BenchmarkHotKey(b *testing.B) {
	f := startFleet(b, 10)
	ours, theirs := rivals(b, f)
	for _, backend := range f.backends {
		workers := make(chan struct{}, 2)
		backend.setWork(func(context.Context) error {
			workers <- struct{}{}
			time.Sleep(4 * time.Millisecond)
			<-workers
			return nil
		})
	}
	throughput := func(call func(string)) float64 {
		var calls atomic.Int64
		defer keepCalling(100, func(key string) {
			if rand.Float64() < 0.4 {
				key = "hot"
			}
			call(key)
			calls.Add(1)
		})()
		time.Sleep(500 * time.Millisecond) // until the queues have settled
		before, start := calls.Load(), time.Now()
		time.Sleep(2 * time.Second)
		return float64(calls.Load()-before) / time.Since(start).Seconds()
	}
	for b.Loop() {
		b.ReportMetric(throughput(ours), "shardgrpc-calls/s")
		b.ReportMetric(throughput(theirs), "ring_hash-calls/s")
	}
	b.ReportMetric(0, "ns/op")
}
