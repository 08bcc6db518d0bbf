package main

import (
	"context"
	"errors"
	"net"
	"net/rpc"
	"time"

	"github.com/sharding/sharding/ownership"
)

// A database serves the ledger and the group's store on loopback, in place of
// PostgreSQL, MySQL or etcd.
type database struct {
	net.Listener
	store  *ownership.Memory
	ledger *ledger
}

func startDatabase() (*database, error) {
	// Round drops the monotonic reading, which means nothing to other processes.
	db := &database{store: ownership.NewMemory(), ledger: &ledger{began: time.Now().Round(0), runs: map[string][]Run{}}}
	server := rpc.NewServer()
	err := errors.Join(server.RegisterName("store", storeService{db.store}), server.RegisterName("ledger", db.ledger))
	if err != nil {
		return nil, err
	}
	if db.Listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return nil, err
	}
	go func() {
		for conn, err := db.Accept(); err == nil; conn, err = db.Accept() {
			go server.ServeConn(conn)
		}
	}()
	return db, nil
}

type storeService struct{ store ownership.Store }

func (s storeService) Get(r ownership.Record, found *ownership.Record) (err error) {
	*found, err = s.store.Get(context.Background(), r.Name, r.Version)
	return err
}

func (s storeService) List(prefix string, found *[]ownership.Record) (err error) {
	*found, err = s.store.List(context.Background(), prefix)
	return err
}

func (s storeService) Swap(r ownership.Record, version *uint64) (err error) {
	*version, err = s.store.Swap(context.Background(), r.Name, r.Version, r.Data)
	return bare(err)
}

func (s storeService) Delete(r ownership.Record, _ *struct{}) error {
	return bare(s.store.Delete(context.Background(), r.Name, r.Version))
}

// bare lets a conflict be known by its text, which is all that net/rpc carries.
func bare(err error) error {
	if errors.Is(err, ownership.ErrConflict) {
		return ownership.ErrConflict
	}
	return err
}

// remote is a worker's connection to the database. It is an [ownership.Store].
type remote struct{ client *rpc.Client }

func call[Reply any](ctx context.Context, r remote, method string, args any) (Reply, error) {
	var reply, none Reply
	select {
	case done := <-r.client.Go(method, args, &reply, nil).Done:
		if errors.Is(done.Error, rpc.ServerError(ownership.ErrConflict.Error())) {
			return none, ownership.ErrConflict
		}
		return reply, done.Error
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

func (r remote) Get(ctx context.Context, name string, known uint64) (ownership.Record, error) {
	return call[ownership.Record](ctx, r, "store.Get", ownership.Record{Name: name, Version: known})
}

func (r remote) List(ctx context.Context, prefix string) ([]ownership.Record, error) {
	return call[[]ownership.Record](ctx, r, "store.List", prefix)
}

func (r remote) Swap(ctx context.Context, name string, version uint64, data []byte) (uint64, error) {
	return call[uint64](ctx, r, "store.Swap", ownership.Record{Name: name, Version: version, Data: data})
}

func (r remote) Delete(ctx context.Context, name string, version uint64) error {
	_, err := call[struct{}](ctx, r, "store.Delete", ownership.Record{Name: name, Version: version})
	return err
}

func (r remote) loadSchedule(ctx context.Context, g ownership.Grant) (schedule, error) {
	return call[schedule](ctx, r, "ledger.Schedule", g)
}

func (r remote) record(ctx context.Context, run Run) error {
	_, err := call[struct{}](ctx, r, "ledger.Record", run)
	return err
}
