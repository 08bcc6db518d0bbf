package ormtest

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

type order struct {
	ID    uint
	OrgID int64 `gorm:"not null;index"`
	Name  string
	Lines []line
}

type line struct {
	ID      uint
	OrgID   int64 `gorm:"not null;index"`
	OrderID uint
	Name    string
}

// afterCopy calls then once a move has read its first copy.
type afterCopy struct {
	*mysql.Store
	then func()
}

func (s afterCopy) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	return func(yield func(migrate.Batch, error) bool) {
		for batch, err := range s.Store.Export(ctx, scope) {
			if !yield(batch, err) {
				return
			}
		}
		s.then()
	}
}

// batchCreate shows that GORM, which counts up from the first ID of a batch, gives each child its own parent as rows move.
func batchCreate(t *testing.T, server *testserver.Server, parameters string) {
	ctx := t.Context()
	dsn := func(node sharding.Node) string { return server.MySQLDSN("orders_"+node.ID) + parameters }
	open := func(db *sql.DB, err error) *gorm.DB {
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, db.Close()) })
		opened, err := gorm.Open(gormmysql.New(gormmysql.Config{Conn: db}), &gorm.Config{Logger: logger.Discard})
		require.NoError(t, err)
		return opened
	}
	var created [6][]order
	var mu sync.Mutex
	create := func(db *gorm.DB) {
		mu.Lock()
		defer mu.Unlock()
		for org := range created {
			batch := make([]order, 3)
			for i := range batch {
				name := fmt.Sprint(len(created[org]) + i)
				batch[i] = order{OrgID: int64(org), Name: name, Lines: []line{{OrgID: int64(org), Name: name + "a"}, {OrgID: int64(org), Name: name + "b"}}}
			}
			keyed := db.WithContext(shardsql.WithKey(ctx, fmt.Sprint(org)))
			var stored []order
			require.NoError(t, keyed.Create(&batch).Error)
			require.NoError(t, keyed.Preload("Lines").Where("org_id = ?", org).Find(&stored).Error)
			created[org] = append(created[org], batch...)
			require.ElementsMatch(t, created[org], stored)
		}
	}

	execute(t, "mysql", server.MySQLDSN(""), `CREATE DATABASE orders_a`)
	first, err := mysql.Open(dsn(nodes[0]))
	plain := open(first, err)
	require.NoError(t, plain.AutoMigrate(&order{}, &line{}))
	create(plain)

	require.NoError(t, mysql.Setup(ctx, first, mysql.Table{Name: "orders", Key: "org_id"}, mysql.Table{Name: "lines", Key: "org_id"}))
	var db *gorm.DB
	topo, plan, opener := topology.NewMemory(), growth(t), mysql.Opener(dsn, mysql.Config{SkipDurabilityCheck: true})
	mover, err := migrate.NewMover(topo, func(node sharding.Node) (afterCopy, error) {
		store, err := opener(node)
		return afterCopy{store, func() { create(db) }}, err
	}, migrate.Config{FreezeTimeout: time.Minute, CallTimeout: time.Minute})
	require.NoError(t, err)
	require.NoError(t, mover.InitLayout(ctx, plan.From))
	db = open(mysql.OpenDB(ctx, topo, mysql.DBConfig{DSN: dsn}))
	store, err := mysql.NewStore(ctx, first, mysql.Config{SkipDurabilityCheck: true})
	require.NoError(t, err)
	require.NoError(t, store.Adopt(ctx, plan.From.(*sharding.Slots)))
	create(db)

	plainMover, err := migrate.NewMover(topo, opener, migrate.Config{CallTimeout: time.Minute})
	require.NoError(t, err)
	require.NoError(t, mysql.PrepareNodes(ctx, plainMover, dsn, nodes[1:]...))
	create(db)
	before := len(created[0])
	require.NoError(t, mover.Run(ctx, plan))
	require.Greater(t, len(created[0]), before)
	create(db)

	// The first node now takes rows whose IDs are above its own.
	back, err := plan.To.Rebalance(nodes[:1])
	require.NoError(t, err)
	require.NoError(t, mover.Run(ctx, back))
	create(db)
}
