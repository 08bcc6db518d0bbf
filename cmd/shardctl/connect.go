package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/etcd"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/secret"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// storeTimeout bounds a call to the topology or ownership store.
const storeTimeout = 10 * time.Second

// parseURL does not repeat its argument in an error, as url.Parse does.
func parseURL(flag, text string) (*url.URL, error) {
	u, err := url.Parse(text)
	// An @ beyond the host most likely ends a password that has a bare / ? or # in it.
	if err != nil || u.Opaque != "" || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return nil, usagef("%s is not SCHEME://USER:PASSWORD@HOST:PORT/NAME; in a user or password, write @ / ? # %% and a space as %%40 %%2F %%3F %%23 %%25 and %%20", flag)
	}
	return u, nil
}

// schemeOf returns what a URL is for, or "" for a file's path.
func schemeOf(text string) string {
	scheme, _, isURL := strings.Cut(text, "://")
	if !isURL {
		return ""
	}
	switch scheme {
	case "postgresql":
		return "postgres"
	case "mariadb":
		return "mysql"
	case "etcds", "rediss":
		return strings.TrimSuffix(scheme, "s")
	}
	return scheme
}

// topologyFile returns the topology's path, or "" unless it is a file.
func (a *app) topologyFile() string {
	if scheme := schemeOf(a.topology); scheme != "" && scheme != "file" {
		return ""
	}
	return strings.TrimPrefix(strings.TrimPrefix(a.topology, "file://"), "file:")
}

// looksLikeDSN reports whether a path is rather a way to reach a server, and so must not be shown or created.
func looksLikeDSN(path string) bool {
	path = path[len(filepath.VolumeName(path)):]
	return secret.In(path) || strings.Contains(path, "@tcp(") || strings.Contains(path, "=") && strings.Contains(path, " ")
}

func (a *app) openTopology() (topology.Store, error) {
	scheme := schemeOf(a.topology)
	switch path := a.topologyFile(); {
	case a.topology == "":
		return nil, usagef("set SHARDCTL_TOPOLOGY, or give --topology")
	case a.cluster != "" && scheme != "postgres" && scheme != "mysql":
		return nil, usagef("--cluster is for a topology in PostgreSQL or MySQL")
	case looksLikeDSN(path):
		return nil, usagef("--topology is a driver's DSN, or lacks its scheme; write it as a URL, such as postgres://app@db1/catalog or mysql://app@db1/catalog")
	case path != "":
		store, err := topology.NewFile(path, topology.FileConfig{})
		return store, then(err, "Check --topology, which was taken for a file's path.")
	}
	u, err := parseURL("--topology", a.topology)
	if err != nil {
		return nil, err
	}
	var store *shardsql.Topology
	switch cfg := (shardsql.TopologyConfig{Cluster: a.cluster}); scheme {
	case "etcd":
		return a.openEtcdTopology(u)
	case "postgres":
		store, err = postgres.OpenTopology(a.topology, cfg)
	case "mysql":
		store, err = mysql.OpenTopology(a.topology, cfg)
	default:
		return nil, usagef("--topology must be a postgres://, mysql:// or etcd:// URL, or a file")
	}
	if err != nil {
		return nil, usagef("--topology: %w", err)
	}
	a.closeAtExit(store.Close)
	return store, nil
}

func (a *app) openEtcdTopology(u *url.URL) (topology.Store, error) {
	key := u.Path
	if u.Query().Has("key") {
		key = u.Query().Get("key")
	}
	if key == "" {
		return nil, usagef("--topology names no key, as etcd://host:2379/shop/topology does")
	}
	client, err := a.openEtcd(u)
	if err != nil {
		return nil, err
	}
	return etcd.NewStore(client, key, etcd.Config{})
}

func (a *app) openEtcd(u *url.URL) (client *clientv3.Client, err error) {
	query, transport := u.Query(), "http://"
	cfg := clientv3.Config{DialTimeout: storeTimeout, Username: u.User.Username(), Logger: zap.NewNop()}
	cfg.Password, _ = u.User.Password()
	if u.Scheme == "etcds" {
		transport = "https://"
		if cfg.TLS, err = takeTLS(query); err != nil {
			return nil, usagef("--topology: %w", err)
		}
	}
	if query.Del("key"); len(query) > 0 || u.Host == "" {
		return nil, usagef("--topology must be etcd://HOST:PORT/KEY, or etcds:// with any of %s", tlsParameters)
	}
	for host := range strings.SplitSeq(u.Host, ",") {
		cfg.Endpoints = append(cfg.Endpoints, transport+host)
	}
	if err = checkCertificate(cfg.TLS, strings.TrimPrefix(cfg.Endpoints[0], transport)); err == nil {
		client, err = clientv3.New(cfg)
	}
	if err != nil {
		return nil, then(fmt.Errorf("etcd: %w", err), checkTopology)
	}
	a.closeAtExit(client.Close)
	return client, nil
}

const checkTopology = "Check --topology, that its server is up, and any certificates."

func load(ctx context.Context, store topology.Store) (topology.Document, error) {
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	doc, err := store.Load(limited)
	switch {
	case errors.Is(err, topology.ErrCopied):
		err = then(err, "Say what it is: run shardctl identify copy ID=ADDR... with the copied nodes, or shardctl identify original if it has only moved.")
	case errors.Is(err, topology.ErrInvalid):
		err = then(err, "Correct the topology, or restore its latest version. If the file is a saved layout, give it as --layout.")
	case err != nil && !errors.Is(err, topology.ErrNotFound) && ctx.Err() == nil:
		err = then(fmt.Errorf("reading the topology: %w", err), checkTopology)
	}
	return doc, err
}

// A cluster is what a command works on.
type cluster struct {
	*migrate.Mover
	engine   engine
	topology topology.Store
	doc      topology.Document // as it was when the command began
}

// connect reads nothing from the topology or the nodes.
func (a *app) connect() (c *cluster, err error) {
	c = &cluster{}
	if c.topology, err = a.openTopology(); err != nil {
		return nil, err
	}
	if c.engine, err = a.openEngine(); err != nil {
		return nil, err
	}
	c.Mover, err = a.newMover(c.topology, c.engine.open)
	return c, err
}

func (a *app) newMover(store topology.Store, open func(sharding.Node) (migrate.Store, error)) (*migrate.Mover, error) {
	cfg := a.tuning
	cfg.Logger = a.logger()
	mover, err := migrate.NewMover(store, open, cfg)
	if err != nil {
		return nil, usageError{err}
	}
	return mover, nil
}

// existing connects to a cluster that has been begun.
func (a *app) existing(ctx context.Context) (*cluster, error) {
	c, err := a.connect()
	if err == nil {
		c.doc, err = load(ctx, c.topology)
	}
	return c, err
}

// onCluster makes a command's function from one that needs an existing cluster.
func (a *app) onCluster(run func(context.Context, *cluster, []string) error) func(context.Context, []string) error {
	return func(ctx context.Context, args []string) error {
		c, err := a.existing(ctx)
		if err != nil {
			return err
		}
		return run(ctx, c, args)
	}
}

// savedLayout returns the layout file that stands in for a cluster, or nil if there is none.
func (a *app) savedLayout() (sharding.Rebalancer, error) {
	if a.layoutFile != "" {
		return readLayout(a.layoutFile)
	}
	if path := a.topologyFile(); path != "" {
		if layout, err := readLayout(path); err == nil {
			return layout, nil
		}
	}
	return nil, nil
}

func (a *app) logger() *slog.Logger {
	handler := slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if err, ok := attr.Value.Any().(error); ok {
			return slog.String(attr.Key, explain(err))
		} else if attr.Value.Kind() == slog.KindString {
			return slog.String(attr.Key, secret.Redact(attr.Value.String()))
		}
		return attr
	}})
	if a.verbose {
		return slog.New(handler)
	}
	return slog.New(quietHandler{handler})
}

// A quietHandler passes the warnings that a command does not print itself.
type quietHandler struct{ slog.Handler }

func (quietHandler) Enabled(_ context.Context, level slog.Level) bool { return level == slog.LevelWarn }

func (h quietHandler) Handle(ctx context.Context, record slog.Record) error {
	for attr := range record.Attrs {
		if attr.Key == "problem" {
			return nil
		}
	}
	return h.Handler.Handle(ctx, record)
}
