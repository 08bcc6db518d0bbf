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
	lookoutGrants = "&" + invalidations + " +client|id +client|tracking +subscribe +ping"
)

var errBlind = errors.New("redis: lost the connection that listens for unguarded writes")

// A lookout finds the writes to a move's slots that bypass the guard. Client tracking
// tells it which keys changed in each turn of the server's event loop, and a guarded
// write changes its slot's marks in the same turn.
type lookout struct {
	store         *Store
	scope         migrate.Scope
	epoch         uint64
	expiredFields int64 // by the server, before the move
	client        *goredis.Client
	news          *goredis.PubSub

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
	news := client.Subscribe(ctx)
	_, err := await(ctx, func() (reply any, err error) {
		if err = news.Subscribe(ctx, invalidations); err == nil {
			err = news.Ping(ctx)
		}
		for answered := false; err == nil && !answered; _, answered = reply.(*goredis.Pong) {
			reply, err = news.Receive(ctx)
		}
		return nil, err
	})
	if err != nil {
		go hangUp(client, news) // which waits for a dial that may hang
	}
	return client, news, err
}

func hangUp(client *goredis.Client, news *goredis.PubSub) {
	_, _ = news.Close(), client.Close() // they fail only if they are closed already
}

// withheld reports whether the user's ACL, or the server, does not have a command.
func withheld(err error) bool {
	return answered(err) && !strings.Contains(err.Error(), "BUSY") && !strings.Contains(err.Error(), "max number of clients")
}

// postLookout does nothing where the server allows none, of which Inspect has warned.
func (s *Store) postLookout(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	stats, err := s.info(ctx, "stats")
	if err != nil {
		return err
	}
	client, news, err := s.subscribe(ctx)
	if withheld(err) {
		s.dismissLookout(epoch)
		return nil
	} else if err != nil {
		return err
	}
	l := &lookout{store: s, scope: scope, epoch: epoch, client: client, news: news, pings: make(chan struct{}, 1), ended: make(chan struct{})}
	l.expiredFields = stats.number("expired_subkeys") + stats.number("expired_fields") // as Redis and Valkey call them
	if old, ok := s.lookouts.Swap(epoch, l); ok {
		old.(*lookout).dismiss()
	}
	go func() {
		if l.err = l.listen(); errors.Is(l.err, migrate.ErrFenced) { // another mover has ended the move
			s.lookouts.CompareAndDelete(epoch, l)
		}
		close(l.ended)
		hangUp(client, news)
	}()
	return nil
}

func (s *Store) dismissLookout(epoch uint64) {
	if l, ok := s.lookouts.LoadAndDelete(epoch); ok {
		l.(*lookout).dismiss()
	}
}

func (l *lookout) dismiss() { go hangUp(l.client, l.news) }

// A report is a key that has changed, and what changed with it, as lua/notice.lua takes that.
type report struct {
	key     string
	slot    int
	company string
}

func (l *lookout) listen() error {
	const pause = 100 * time.Millisecond // so that a script looks at many keys, and keeps up
	var reports []report
	var judged time.Time
	for {
		reply, err := l.news.Receive(context.Background())
		if err != nil {
			return fmt.Errorf("%w: %s", errBlind, err.Error())
		}
		if message, ok := reply.(*goredis.Message); ok {
			reports = l.appendReports(reports, message.PayloadSlice)
		}
		_, pong := reply.(*goredis.Pong)
		if pong || len(reports) >= strideOf(l.scope).marks || len(reports) > 0 && time.Since(judged) > pause {
			if err := l.judge(reports); err != nil {
				return err
			}
			reports, judged = reports[:0], time.Now()
		}
		if pong {
			<-l.pings
		}
	}
}

func (l *lookout) appendReports(reports []report, changed []string) []report {
	slices.Sort(changed)
	for _, key := range changed {
		if !covers(l.scope, key) {
			continue
		}
		r := report{key: key, slot: l.scope.Keyspace.Slot(key)}
		if has(changed, ownPrefix+"marks:"+strconv.Itoa(r.slot)) {
			r.company += "m"
		}
		if has(changed, ownPrefix+"imports") {
			r.company += "i"
		}
		reports = append(reports, r)
	}
	return reports
}

func (l *lookout) judge(reports []report) error {
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	for page := range slices.Chunk(reports, strideOf(l.scope).marks) {
		keys, args := make([]string, len(page)), []any{fewElements, l.store.options.DB, l.expiredFields}
		for i, r := range page {
			keys[i], args = r.key, append(args, r.slot, r.company)
		}
		switch found, err := l.store.run(ctx, noticeScript, marking(l.scope, l.epoch), keys, args...).StringSlice(); {
		case errors.Is(err, migrate.ErrFenced):
			return err
		case err != nil:
			return fmt.Errorf("%w: %s", errBlind, err.Error())
		case len(found) > 0:
			return fmt.Errorf("%w: key %.80q was written by a client that bypasses the guard, and would go on writing here after the move", migrate.ErrMismatch, found[0])
		}
	}
	return nil
}

// hearOut returns once a move's lookout, if it has one, has dealt with every earlier write.
func (s *Store) hearOut(ctx context.Context, epoch uint64) error {
	found, ok := s.lookouts.Load(epoch)
	if !ok {
		return nil
	}
	l := found.(*lookout)
	if err := l.takeToken(ctx); err != nil {
		return err
	}
	if err := l.news.Ping(context.WithoutCancel(ctx)); err != nil {
		l.dismiss()
	}
	if err := l.takeToken(ctx); err != nil { // which the answer frees
		return err
	}
	<-l.pings
	return nil
}

func (l *lookout) takeToken(ctx context.Context) error {
	if err := l.end(); err != nil {
		return err
	}
	select {
	case l.pings <- struct{}{}:
		return nil
	case <-l.ended:
		return l.err
	case <-ctx.Done():
		return fmt.Errorf("redis: %w", ctx.Err())
	}
}

// alarm spares a move the rest of its copy once its lookout has found a write.
func (s *Store) alarm(epoch uint64) error {
	if l, ok := s.lookouts.Load(epoch); ok {
		if err := l.(*lookout).end(); errors.Is(err, migrate.ErrMismatch) {
			return err
		}
	}
	return nil
}

// end returns why the lookout has ended, or nil if it has not.
func (l *lookout) end() error {
	select {
	case <-l.ended:
		return l.err
	default:
		return nil
	}
}

// settleMarks comes before marks are read, since the lookout adds to them, and before they
// are cleared, since it knows guarded writes by them. A blind one is left for [Store.Stamp].
func (s *Store) settleMarks(ctx context.Context, epoch uint64) error {
	if err := s.hearOut(ctx, epoch); !errors.Is(err, errBlind) {
		return err
	}
	return nil
}

// tellLookout follows an advance. Only a mover's own moves have a lookout.
func (s *Store) tellLookout(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	if _, posted := s.lookouts.Load(to.Epoch); to.State == migrate.Tracking {
		if posted || scope.Mover == 0 {
			return nil
		}
		return s.postLookout(ctx, scope, to.Epoch)
	}
	if to.State == migrate.Frozen {
		if err := s.hearOut(ctx, to.Epoch); err != nil {
			return err
		}
	}
	s.dismissLookout(to.Epoch)
	return nil
}

// reviveLookouts replaces those that have gone blind.
func (s *Store) reviveLookouts(ctx context.Context) (err error) {
	for _, found := range s.lookouts.Range {
		l := found.(*lookout)
		blind := errors.Is(s.hearOut(ctx, l.epoch), errBlind)
		if current, _ := s.lookouts.Load(l.epoch); blind && current == found { // and not merely dismissed
			s.blindSpells.Add(1)
			err = errors.Join(err, s.postLookout(ctx, l.scope, l.epoch))
		}
	}
	return err
}
