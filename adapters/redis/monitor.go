package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding/migrate"
)

const (
	invalidations = "__redis__:invalidate"
	monitorGrants = "&" + invalidations + " +client|id +client|tracking +subscribe +ping"
)

var errDisconnected = errors.New("redis: lost the connection that listens for unguarded writes")

// A monitor finds the writes to a move's slots that bypass the guard. Client tracking
// tells it which keys changed in each turn of the server's event loop, and a guarded
// write changes its slot's marks in the same turn.
type monitor struct {
	store         *Store
	scope         migrate.Scope
	epoch         uint64
	expiredFields int64 // by the server, before the move
	client        *goredis.Client
	pubsub        *goredis.PubSub

	pings chan struct{} // holds a token while a ping is unanswered
	ended chan struct{}
	err   error // why it has ended
}

// subscribe returns a connection that hears of every key that changes, and answers pings.
func (s *Store) subscribe(ctx context.Context) (*goredis.Client, *goredis.PubSub, error) {
	options := s.options
	options.MinIdleConns = 0
	options.OnConnect = func(ctx context.Context, conn *goredis.Conn) error {
		if s.options.OnConnect != nil {
			if err := s.options.OnConnect(ctx, conn); err != nil {
				return err
			}
		}
		id, err := conn.ClientID(ctx).Result()
		if err != nil {
			return err
		}
		return conn.Process(ctx, goredis.NewCmd(ctx, "client", "tracking", "on", "redirect", id, "bcast"))
	}
	client := goredis.NewClient(&options)
	pubsub := client.Subscribe(ctx)
	_, err := await(ctx, func() (reply any, err error) {
		if err = pubsub.Subscribe(ctx, invalidations); err == nil {
			err = pubsub.Ping(ctx)
		}
		for answered := false; err == nil && !answered; _, answered = reply.(*goredis.Pong) {
			reply, err = pubsub.Receive(ctx)
		}
		return nil, err
	})
	if err != nil {
		go disconnect(client, pubsub) // which waits for a dial that may hang
	}
	return client, pubsub, err
}

func disconnect(client *goredis.Client, pubsub *goredis.PubSub) {
	_, _ = pubsub.Close(), client.Close() // they fail only if they are closed already
}

// isForbidden reports whether the user's ACL, or the server, does not have a command.
func isForbidden(err error) bool {
	return answered(err) && !strings.Contains(err.Error(), "BUSY") && !strings.Contains(err.Error(), "max number of clients")
}

// startMonitor does nothing where the server allows none, of which Inspect has warned.
func (s *Store) startMonitor(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	stats, err := s.info(ctx, "stats")
	if err != nil {
		return err
	}
	client, pubsub, err := s.subscribe(ctx)
	if isForbidden(err) {
		s.stopMonitor(epoch)
		return nil
	} else if err != nil {
		return err
	}
	m := &monitor{store: s, scope: scope, epoch: epoch, client: client, pubsub: pubsub, pings: make(chan struct{}, 1), ended: make(chan struct{})}
	m.expiredFields = stats.number("expired_subkeys") + stats.number("expired_fields") // as Redis and Valkey call them
	if old, ok := s.monitors.Swap(epoch, m); ok {
		old.(*monitor).stop()
	}
	go func() {
		if m.err = m.listen(); errors.Is(m.err, migrate.ErrFenced) { // another mover has ended the move
			s.monitors.CompareAndDelete(epoch, m)
		}
		close(m.ended)
		disconnect(client, pubsub)
	}()
	return nil
}

func (s *Store) stopMonitor(epoch uint64) {
	if m, ok := s.monitors.LoadAndDelete(epoch); ok {
		m.(*monitor).stop()
	}
}

func (m *monitor) stop() { go disconnect(m.client, m.pubsub) }

// A report is a key that has changed, and what changed with it, as lua/notice.lua takes that.
type report struct {
	key       string
	slot      int
	alongside string
}

func (m *monitor) listen() error {
	const pause = 100 * time.Millisecond // so that a script looks at many keys, and keeps up
	var reports []report
	var classified time.Time
	for {
		reply, err := m.pubsub.Receive(context.Background())
		if err != nil {
			return fmt.Errorf("%w: %s", errDisconnected, err.Error())
		}
		if message, ok := reply.(*goredis.Message); ok {
			reports = m.appendReports(reports, message.PayloadSlice)
		}
		_, pong := reply.(*goredis.Pong)
		if pong || len(reports) >= stepSizeOf(m.scope).marks || len(reports) > 0 && time.Since(classified) > pause {
			if err := m.classify(reports); err != nil {
				return err
			}
			reports, classified = reports[:0], time.Now()
		}
		if pong {
			<-m.pings
		}
	}
}

func (m *monitor) appendReports(reports []report, changed []string) []report {
	slices.Sort(changed)
	for _, key := range changed {
		if !covers(m.scope, key) {
			continue
		}
		r := report{key: key, slot: m.scope.Keyspace.Slot(key)}
		if has(changed, ownPrefix+"marks:"+strconv.Itoa(r.slot)) {
			r.alongside += "m"
		}
		if has(changed, ownPrefix+"imports") {
			r.alongside += "i"
		}
		reports = append(reports, r)
	}
	return reports
}

func (m *monitor) classify(reports []report) error {
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	for page := range slices.Chunk(reports, stepSizeOf(m.scope).marks) {
		keys, args := make([]string, len(page)), []any{fewElements, m.store.options.DB, m.expiredFields}
		for i, r := range page {
			keys[i], args = r.key, append(args, r.slot, r.alongside)
		}
		switch found, err := m.store.run(ctx, noticeScript, marking(m.scope, m.epoch), keys, args...).StringSlice(); {
		case errors.Is(err, migrate.ErrFenced):
			return err
		case err != nil:
			return fmt.Errorf("%w: %s", errDisconnected, err.Error())
		case len(found) > 0:
			return fmt.Errorf("%w: key %.80q was written by a client that bypasses the guard, and would go on writing here after the move", migrate.ErrMismatch, found[0])
		}
	}
	return nil
}

// flushMonitor returns once a move's monitor, if it has one, has dealt with every earlier write.
func (s *Store) flushMonitor(ctx context.Context, epoch uint64) error {
	found, ok := s.monitors.Load(epoch)
	if !ok {
		return nil
	}
	m := found.(*monitor)
	if err := m.takeToken(ctx); err != nil {
		return err
	}
	if err := m.pubsub.Ping(context.WithoutCancel(ctx)); err != nil {
		m.stop()
	}
	if err := m.takeToken(ctx); err != nil { // which the answer frees
		return err
	}
	<-m.pings
	return nil
}

func (m *monitor) takeToken(ctx context.Context) error {
	if err := m.end(); err != nil {
		return err
	}
	select {
	case m.pings <- struct{}{}:
		return nil
	case <-m.ended:
		return m.err
	case <-ctx.Done():
		return fmt.Errorf("redis: %w", ctx.Err())
	}
}

// unguardedWrite returns the error of a move's monitor if it has found such a write, so that the copy can end early.
func (s *Store) unguardedWrite(epoch uint64) error {
	if m, ok := s.monitors.Load(epoch); ok {
		if err := m.(*monitor).end(); errors.Is(err, migrate.ErrMismatch) {
			return err
		}
	}
	return nil
}

// end returns why the monitor has ended, or nil if it has not.
func (m *monitor) end() error {
	select {
	case <-m.ended:
		return m.err
	default:
		return nil
	}
}

// flushMarks must come before marks are read, because the monitor adds to them, and before
// they are cleared, because it recognises guarded writes by them.
// One that is disconnected is left for [Store.Stamp].
func (s *Store) flushMarks(ctx context.Context, epoch uint64) error {
	if err := s.flushMonitor(ctx, epoch); !errors.Is(err, errDisconnected) {
		return err
	}
	return nil
}

// updateMonitor starts a monitor when a mover begins to track its own move, flushes
// it at the freeze, and stops it then or at any other advance.
func (s *Store) updateMonitor(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	if _, running := s.monitors.Load(to.Epoch); to.State == migrate.Tracking {
		if running || scope.Mover == 0 {
			return nil
		}
		return s.startMonitor(ctx, scope, to.Epoch)
	}
	if to.State == migrate.Frozen {
		if err := s.flushMonitor(ctx, to.Epoch); err != nil {
			return err
		}
	}
	s.stopMonitor(to.Epoch)
	return nil
}

// restartMonitors replaces those that have lost their connection.
func (s *Store) restartMonitors(ctx context.Context) (err error) {
	for _, found := range s.monitors.Range {
		m := found.(*monitor)
		lost := errors.Is(s.flushMonitor(ctx, m.epoch), errDisconnected)
		if current, _ := s.monitors.Load(m.epoch); lost && current == found { // and not merely stopped
			s.reconnects.Add(1)
			err = errors.Join(err, s.startMonitor(ctx, m.scope, m.epoch))
		}
	}
	return err
}
