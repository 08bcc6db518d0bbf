package sqldriver

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/route"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// Config is the part of an adapter's DBConfig that no dialect needs. The fields are described there.
type Config struct {
	DSN                      func(sharding.Node) string
	Standbys                 func(sharding.Node) []string
	MaxConns, MaxServerConns int
	MaxIdleTime, MaxLifetime time.Duration
	OnCall                   func(context.Context, migrate.CallEvent)
	OnChange                 func(topology.Document)
	OnError                  func(error)
	Logger                   *slog.Logger
}

func (c Config) withDefaults() (Config, error) {
	if c.DSN == nil {
		return c, fmt.Errorf("%w config: DSN is nil", migrate.ErrInvalid)
	}
	if min(c.MaxConns, c.MaxServerConns) < 0 || min(c.MaxIdleTime, c.MaxLifetime) < 0 {
		return c, fmt.Errorf("%w config: MaxConns is %d, MaxServerConns %d, MaxIdleTime %v and MaxLifetime %v",
			migrate.ErrInvalid, c.MaxConns, c.MaxServerConns, c.MaxIdleTime, c.MaxLifetime)
	}
	c.MaxConns = cmp.Or(c.MaxConns, 16)
	c.MaxServerConns = cmp.Or(c.MaxServerConns, max(c.MaxConns, 4*c.MaxConns)) // the product may overflow
	c.MaxIdleTime = cmp.Or(c.MaxIdleTime, 5*time.Minute)
	c.MaxLifetime = cmp.Or(c.MaxLifetime, time.Hour)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	return c, nil
}

// A Connector is a [driver.Connector] for a whole cluster. The connections that
// it gives to database/sql cost nothing, and borrow real ones from a pool for
// each node.
type Connector struct {
	cfg      Config
	dialect  Dialect
	follower *topology.Follower[*node]
	router   *route.Router[*node]
	client   *migrate.Client[*sql.Tx]
	db       *sql.DB // begins the transactions that client hands out

	mu      sync.Mutex
	servers map[string]*server
}

// NewConnector loads the topology, and connects to a node only when a statement
// needs it. ctx limits the load alone.
func NewConnector(ctx context.Context, topo topology.Store, d Dialect, cfg Config) (*Connector, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	c := &Connector{cfg: cfg, dialect: d, servers: map[string]*server{}}
	c.follower, err = topology.NewFollower(ctx, topo, topology.FollowerConfig[*node]{
		Open:     c.openNode,
		Discard:  (*node).close,
		OnChange: cfg.OnChange,
		OnError:  cfg.OnError,
		Logger:   cfg.Logger,
	})
	if err != nil {
		return nil, err
	}
	c.router = route.New(c.follower, func(n *node) *node { return n })
	c.client = migrate.NewClient(c.follower).WithEvents(cfg.OnCall)
	if err := c.client.Err(); err != nil {
		c.follower.Close()
		return nil, err
	}
	c.db = sql.OpenDB(unwrapped{c})
	c.db.SetMaxIdleConns(idleConns)
	return c, nil
}

// idleConns is how many of its connections a DB keeps. They hold nothing but
// the memory of which statements have been prepared.
const idleConns = 1024

// DB returns the cluster as a database. Closing it closes c. If your own
// database is a wrapper's, this one shares its pools, and is the one to give to [Client].
func (c *Connector) DB() *sql.DB { return c.db }

// Connect implements [driver.Connector].
func (c *Connector) Connect(context.Context) (driver.Conn, error) { return &conn{cluster: c}, nil }

// Driver implements [driver.Connector].
func (c *Connector) Driver() driver.Driver { return clusterDriver{c} }

// Close stops following the topology and closes every connection, each as soon
// as it is not in use. [sql.DB.Close] calls it.
func (c *Connector) Close() error { return c.db.Close() }

// unwrapped is the connector as its own DB sees it. With no wrapper in between,
// a connection is sure to be told when the application lets go of it.
type unwrapped struct{ *Connector }

func (u unwrapped) Connect(context.Context) (driver.Conn, error) {
	return &conn{cluster: u.Connector, keeps: true}, nil
}

func (u unwrapped) Close() error {
	u.follower.Close()
	return nil
}

type clusterDriver struct{ cluster *Connector }

func (clusterDriver) Open(string) (driver.Conn, error) {
	return nil, errors.New("shardsql: a cluster has no DSN; use its Connector")
}

func (c *Connector) newPool(dsn func() string) (*pool, error) {
	name, err := c.dialect.Server(dsn())
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.servers[name] == nil {
		c.servers[name] = &server{cfg: &c.cfg, permits: semaphore.NewWeighted(int64(c.cfg.MaxServerConns))}
		c.servers[name].aside = &server{cfg: &c.cfg, permits: semaphore.NewWeighted(2 * claimConns)}
	}
	return &pool{
		server:  c.servers[name],
		permits: semaphore.NewWeighted(int64(c.cfg.MaxConns)),
		connect: func(ctx context.Context) (Session, error) { return c.dialect.Connect(ctx, dsn()) },
	}, nil
}

// Client returns the client of the cluster behind db.
func Client(db *sql.DB) (*migrate.Client[*sql.Tx], error) {
	c, err := connectorOf(db)
	if err != nil {
		return nil, err
	}
	return c.client, nil
}

func connectorOf(db *sql.DB) (*Connector, error) {
	d, ok := db.Driver().(clusterDriver)
	if !ok {
		return nil, fmt.Errorf("%w database: its driver is a %T; if that wraps a Connector, use Connector.DB", migrate.ErrInvalid, db.Driver())
	}
	return d.cluster, nil
}
