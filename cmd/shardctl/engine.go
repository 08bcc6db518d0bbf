package main

import (
	"context"
	"net/url"
	"strings"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/migrate"
)

// An engine is the adapter for the nodes.
type engine struct {
	open func(sharding.Node) (migrate.Store, error)
	sql  *sqlEngine // nil for Redis, which has no schema
}

func (a *app) openEngine() (engine, error) {
	switch {
	case a.dsn == "":
		return engine{}, usagef("set SHARDCTL_DSN, or give --dsn, as in 'postgres://app@{addr}'")
	case a.standbys != "" && schemeOf(a.dsn) != "mysql":
		return engine{}, usagef("--standbys is only for MySQL; other servers know their own")
	case !strings.Contains(a.dsn, "{addr}"):
		return engine{}, usagef("--dsn needs {addr} where a node's address goes, as in 'postgres://app@{addr}'")
	}
	// A host serves for any address here, since a template may go on with a port or a database.
	if _, err := a.nodeURL(sharding.Node{ID: "id", Addr: "host"}); err != nil {
		return engine{}, err
	}
	switch schemeOf(a.dsn) {
	case "postgres":
		return a.postgres(), nil
	case "mysql":
		standbys, err := a.standbyDSNs()
		return a.mysql(standbys), err
	case "redis":
		return engine{open: perNode(a.openRedis)}, nil
	}
	return engine{}, usagef("--dsn must be a postgres://, mysql:// or redis:// URL")
}

func (a *app) nodeDSN(node sharding.Node) string {
	return strings.NewReplacer("{addr}", node.Addr, "{id}", url.PathEscape(node.ID)).Replace(a.dsn)
}

func (a *app) nodeURL(node sharding.Node) (*url.URL, error) {
	if node.Addr == "" { // for which a driver would try a server of its own choosing
		return nil, usagef("node %s has no address; shardctl readdress gives it one", name(node.ID))
	}
	return parseURL("--dsn, with the node's address in it,", a.nodeDSN(node))
}

// perNode opens each address once.
func perNode[T any](open func(sharding.Node) (T, error)) func(sharding.Node) (T, error) {
	var opened sync.Map
	return func(node sharding.Node) (T, error) {
		once, _ := opened.LoadOrStore([2]string{node.ID, node.Addr}, sync.OnceValues(func() (T, error) { return open(node) }))
		return once.(func() (T, error))()
	}
}

func init() { logging.Disable() } // go-redis would print what it also returns

func (a *app) openRedis(node sharding.Node) (migrate.Store, error) {
	u, err := a.nodeURL(node)
	if err != nil {
		return nil, err
	}
	options, err := redisOptions(u)
	if err != nil {
		return nil, err
	}
	options.DialerRetries = 1 // the mover tries again, and a timeout would hide why a dial fails
	store, err := redis.NewStore(context.Background(), options, redis.Config{Lazy: true, SkipDurabilityCheck: a.skipDurability, SkipACLCheck: a.skipACL})
	if err != nil {
		return nil, err
	}
	a.closeAtExit(store.Close)
	return redisStore{store, a}, nil
}

func redisOptions(u *url.URL) (*goredis.Options, error) {
	if u.Scheme != "rediss" {
		return goredis.ParseURL(u.String())
	}
	query := u.Query()
	files, err := takeTLS(query)
	if err != nil {
		return nil, err
	}
	u.RawQuery = query.Encode()
	options, err := goredis.ParseURL(u.String())
	if err == nil {
		options.TLSConfig.RootCAs, options.TLSConfig.Certificates = files.RootCAs, files.Certificates
	}
	return options, err
}

// A redisStore leaves the load unmeasured where it can, since Redis counts it in keys.
type redisStore struct {
	*redis.Store
	app *app
}

func (s redisStore) Measure(ctx context.Context, scope migrate.Scope, top int) (migrate.Usage, error) {
	scope.Passive = scope.Passive || s.app.dryRun || s.app.sizesOnly
	return s.Store.Measure(ctx, scope, top)
}

func (a *app) closeAtExit(closer func() error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closers = append(a.closers, closer)
}

// close says goodbye to the servers, but does not wait for one that hangs.
func (a *app) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	var closing sync.WaitGroup
	for _, closer := range a.closers {
		closing.Go(func() { _ = closer() })
	}
	closed := make(chan struct{})
	go func() {
		closing.Wait()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(200 * time.Millisecond):
	}
}
