package ownership

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// A view is a process's copy of the table.
type view struct {
	store    Store
	clock    clock
	timing   timing
	adopt    func(*table) // is given each new table, in order, before others see it
	table    atomic.Pointer[table]
	changed  signal        // the table, or what this process serves
	replaced signal        // the table alone
	hint     chan struct{} // the stored table has probably changed

	transport *http.Transport // to the other members
	passing   atomic.Uint64   // rises when a forwarded request arrives, and when its own relay is answered

	reading semaphore // one read at a time, so that none overtakes a later one
	readAt  time.Duration
}

func newView(store Store, clock clock, timing timing, adopt func(*table)) *view {
	v := &view{store: store, clock: clock, timing: timing, adopt: adopt, hint: make(chan struct{}, 1), reading: make(semaphore, 1)}
	v.transport = &http.Transport{
		DialContext:         (&net.Dialer{Timeout: timing.timeout}).DialContext,
		TLSHandshakeTimeout: timing.timeout,
		MaxIdleConnsPerHost: 64, IdleConnTimeout: 30 * time.Second, DisableCompression: true,
	}
	v.table.Store(&table{})
	return v
}

func (v *view) reread(ctx context.Context) error {
	if !v.reading.acquire(ctx.Done()) {
		return ctx.Err()
	}
	defer v.reading.release()
	return v.read(ctx)
}

// refreshAsync starts a read for a request that waits, unless one is under way or was
// made within fresh. It works after the regular reads have stopped.
func (v *view) refreshAsync(fresh time.Duration) {
	if !v.reading.tryAcquire() {
		return
	}
	go func() {
		defer v.reading.release()
		if v.clock.now()-v.readAt >= fresh {
			_ = v.call(context.Background(), v.read) // the regular reads report errors
		}
	}()
}

func (v *view) read(ctx context.Context) error {
	v.readAt = v.clock.now()
	known := v.table.Load().version
	record, err := v.store.Get(ctx, tableName, known)
	if err != nil || record.Version == known {
		return err
	}
	t, err := decodeTable(record)
	if err != nil {
		return err
	}
	v.adopt(t)
	if old := v.table.Swap(t); t.lacksAnyOf(old) {
		// A server that is shutting down waits five seconds for a connection that was never used.
		v.transport.CloseIdleConnections()
	}
	v.changed.fire()
	v.replaced.fire()
	return nil
}

// call gives f the time for one call to the store.
func (v *view) call(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, v.timing.timeout)
	defer cancel()
	return f(ctx)
}

// listen turns the store's notices into hints, until ctx ends.
func (v *view) listen(ctx context.Context) {
	for notifier, ok := v.store.(Notifier); ok; ok = v.clock.sleep(ctx, v.timing.poll, nil) {
		notifier.Notify(ctx, tableName, func() { wake(v.hint) })
	}
}

// idle returns how long to wait for a hint before reading the table anyway.
func (v *view) idle() time.Duration {
	if _, ok := v.store.(Notifier); ok {
		return v.timing.heartbeat
	}
	return v.timing.poll
}
