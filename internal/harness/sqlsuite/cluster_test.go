package sqlsuite

import (
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

var patient = migrate.Config{FreezeTimeout: patience, CallTimeout: patience}

// A cluster's nodes are called a, b, c and so on.
type cluster struct {
	host
	watcher
	topo  topology.Store
	mover *migrate.Mover
	nodes map[string]*database

	opener  func(sharding.Node) (store, error)
	opening sync.Once
	opened  []route
}

// join returns a cluster of the databases that has no layout yet.
func (h host) join(databases ...*database) *cluster {
	c := &cluster{host: h, nodes: map[string]*database{}}
	for i, d := range databases {
		c.nodes[string(rune('a'+i))] = d
	}
	c.opener = h.opener(c.dsnOf)
	return c.keptIn(topology.NewMemory())
}

func (c *cluster) keptIn(topo topology.Store) *cluster {
	c.topo = topo
	c.mover = must(migrate.NewMover(topo, c.openStore, patient))
	return c
}

func (c *cluster) dsnOf(node sharding.Node) string { return c.dsn(c.user, node.Addr) }

func (c *cluster) openStore(node sharding.Node) (store, error) {
	s, err := c.opener(node)
	if err == nil {
		c.Cleanup(s.Close)
	}
	return s, err
}

func (c *cluster) store(id string) store { return must(c.openStore(c.members(id)[0])) }

// on returns a node's database, which is made empty if it is new.
func (c *cluster) on(id string) *database {
	if c.nodes[id] == nil {
		c.nodes[id] = c.create()
	}
	return c.nodes[id]
}

func (c *cluster) members(ids ...string) (nodes []sharding.Node) {
	for _, id := range ids {
		nodes = append(nodes, sharding.Node{ID: id, Addr: c.on(id).addr()})
	}
	return nodes
}

func (c *cluster) slots(ids ...string) *sharding.Slots {
	return must(sharding.NewSlots(c.members(ids...), sharding.WithSlotCount(16)))
}

// remainders puts key k on node k % len(ids).
func (c *cluster) remainders(ids ...string) *sharding.Slots {
	return must(must(sharding.NewHashMod(c.members(ids...), sharding.WithHash(sharding.Decimal))).ToSlots(len(ids)))
}

func (c *cluster) init(layout sharding.Rebalancer) *cluster {
	c.Helper()
	require.NoError(c, c.mover.InitLayout(c.Context(), layout))
	return c
}

// found is what shardctl init does to one database.
func (d *database) found(tables ...shardsql.Table) *cluster {
	d.Helper()
	c := d.join(d.declare(tables...))
	return c.init(c.slots("a"))
}

func (c *cluster) document() topology.Document { return must(c.topo.Load(c.Context())) }

func (c *cluster) layout() sharding.Rebalancer { return c.document().Layout }

func (c *cluster) tryAdopt(id string) error {
	return c.store(id).Adopt(c.Context(), must(c.document().Table()))
}

func (c *cluster) adopt() *cluster {
	c.Helper()
	for _, node := range c.layout().Nodes() {
		require.NoError(c, c.tryAdopt(node.ID))
	}
	return c
}

func (c *cluster) plan(ids ...string) *sharding.Plan {
	return must(c.layout().Rebalance(c.members(ids...)))
}

// trySpread shares the slots among the nodes, and prepares those that are new.
func (c *cluster) trySpread(ids ...string) error {
	return c.carryOut(c.Context(), c.plan(ids...))
}

func (c *cluster) spread(ids ...string) *cluster {
	c.Helper()
	require.NoError(c, c.trySpread(ids...))
	return c
}

// become changes the layout to another, by whatever cuts and moves that takes.
func (c *cluster) become(to sharding.Rebalancer) {
	c.Helper()
	require.NoError(c, c.carryOut(c.Context(), must(sharding.Diff(c.layout(), to))))
}

func (c *cluster) change(name, script string) error {
	return c.migrate(c.Context(), c.mover, name, c.dialect.Replace(script))
}

// add creates a table on every node, and declares it.
func (c *cluster) add(ddl string, table shardsql.Table) {
	c.Helper()
	require.NoError(c, c.change(table.Name, ddl))
	for _, node := range c.layout().Nodes() {
		c.on(node.ID).declare(table)
	}
}

// keysOn returns the tenants, of 1 to 20, that a node owns.
func (c *cluster) keysOn(id string) (keys []string) {
	layout := c.layout()
	for _, key := range tenants {
		if layout.Locate(key) == id {
			keys = append(keys, key)
		}
	}
	return keys
}

// trio returns a tenant, another of the same node, and one of another node.
func (c *cluster) trio() (own, near, far string) {
	return c.keysOn("a")[0], c.keysOn("a")[1], c.keysOn("b")[0]
}

func (c *cluster) problems() []migrate.Problem { return must(c.mover.Check(c.Context(), nil)) }

// assertSound checks that not even a warning is left.
func (c *cluster) assertSound() {
	c.Helper()
	assert.Empty(c, describe(must(c.mover.Verify(c.Context()))))
}

func describe(problems []migrate.Problem) string {
	var text strings.Builder
	for _, p := range problems {
		fmt.Fprintln(&text, p)
	}
	return text.String()
}

// obstacle returns the first problem that is more than a warning, and has the text.
func (h host) obstacle(problems []migrate.Problem, text string) migrate.Problem {
	h.Helper()
	for _, p := range problems {
		if !p.Warning && strings.Contains(p.Detail, text) {
			return p
		}
	}
	require.Failf(h, "no obstacle", "none has %q, of:\n%s", text, describe(problems))
	return migrate.Problem{}
}

// shop has a row in orgs for each tenant, and an event whose ID is the tenant's.
const shop = `CREATE TABLE plans (id int PRIMARY KEY, name varchar(40));
	CREATE TABLE orgs (id bigint PRIMARY KEY, plan int, FOREIGN KEY (plan) REFERENCES plans (id));
	CREATE TABLE events (id {serial} PRIMARY KEY, org bigint NOT NULL, note varchar(40), hits int NOT NULL DEFAULT 0);
	CREATE INDEX events_by_org ON events (org);
	ALTER TABLE events ADD FOREIGN KEY (org) REFERENCES orgs (id)`

var (
	tenants    = numbers(1, 20)
	shopTables = []shardsql.Table{{Name: "orgs", Key: "id"}, {Name: "events", Key: "org"}, {Name: "plans", Kind: shardsql.Reference}}
	shopRows   = `INSERT INTO plans VALUES (1, 'free');
		INSERT INTO orgs VALUES ` + each(tenants, "(#, 1)") + `; INSERT INTO events (org, note) VALUES ` + each(tenants, "(#, 'first')")
)

// shop returns the shop, with anything more, as an adopted cluster of two nodes.
func (h host) shop(more string, tables ...shardsql.Table) *cluster {
	h.Helper()
	d := h.create(shop, shopRows)
	if more != "" {
		d.exec(more)
	}
	return d.found(append(tables, shopTables...)...).adopt().spread("a", "b")
}

func numbers(first, last int) (texts []string) {
	for n := first; n <= last; n++ {
		texts = append(texts, strconv.Itoa(n))
	}
	return texts
}

// each repeats a text with each value in place of #.
func each(values []string, text string) string {
	repeats := make([]string, len(values))
	for i, value := range values {
		repeats[i] = strings.ReplaceAll(text, "#", value)
	}
	return strings.Join(repeats, ", ")
}
