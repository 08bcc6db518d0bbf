package etcd

import (
	"context"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/sharding/sharding/ownership"
)

// Ownership is an [ownership.Store] that holds each record under "<prefix>/<name>".
// A version is the revision of the key's last change. A call lasts until its
// context ends, if etcd is down.
type Ownership struct {
	client *clientv3.Client
	prefix string
}

var (
	_ ownership.Store    = (*Ownership)(nil)
	_ ownership.Notifier = (*Ownership)(nil)
)

// NewOwnership returns the store of the group at prefix. It makes no request, and
// the client stays the caller's to close.
func NewOwnership(client *clientv3.Client, prefix string) (*Ownership, error) {
	if client == nil || prefix == "" {
		return nil, fmt.Errorf("etcd: %w config: a store needs a client and a prefix", ownership.ErrInvalid)
	}
	return &Ownership{client: client, prefix: strings.TrimRight(prefix, "/") + "/"}, nil
}

// Get implements [ownership.Store].
func (o *Ownership) Get(ctx context.Context, name string, known uint64) (ownership.Record, error) {
	reply, err := o.client.Txn(ctx).If(o.unchanged(name, known)).Else(clientv3.OpGet(o.prefix + name)).Commit()
	if err != nil {
		return ownership.Record{}, o.wrap(name, err)
	}
	if reply.Succeeded {
		return ownership.Record{Name: name, Version: known}, nil
	}
	if found := reply.Responses[0].GetResponseRange().GetKvs(); len(found) > 0 {
		return ownership.Record{Name: name, Version: uint64(found[0].ModRevision), Data: found[0].Value}, nil
	}
	return ownership.Record{Name: name}, nil
}

// List implements [ownership.Store].
func (o *Ownership) List(ctx context.Context, prefix string) ([]ownership.Record, error) {
	reply, err := o.client.Get(ctx, o.prefix+prefix, clientv3.WithPrefix())
	if err != nil {
		return nil, o.wrap(prefix, err)
	}
	records := make([]ownership.Record, len(reply.Kvs))
	for i, kv := range reply.Kvs {
		records[i] = ownership.Record{Name: string(kv.Key[len(o.prefix):]), Version: uint64(kv.ModRevision), Data: kv.Value}
	}
	return records, nil
}

// Swap implements [ownership.Store].
func (o *Ownership) Swap(ctx context.Context, name string, version uint64, data []byte) (uint64, error) {
	return o.change(ctx, name, clientv3.OpPut(o.prefix+name, string(data)), o.unchanged(name, version))
}

// Delete implements [ownership.Store].
func (o *Ownership) Delete(ctx context.Context, name string, version uint64) error {
	exists := clientv3.Compare(clientv3.ModRevision(o.prefix+name), ">", 0)
	_, err := o.change(ctx, name, clientv3.OpDelete(o.prefix+name), exists, o.unchanged(name, version))
	return err
}

func (o *Ownership) change(ctx context.Context, name string, op clientv3.Op, conditions ...clientv3.Cmp) (uint64, error) {
	reply, err := o.client.Txn(ctx).If(conditions...).Then(op).Commit()
	if err != nil {
		return 0, o.wrap(name, err)
	}
	if !reply.Succeeded {
		return 0, o.wrap(name, ownership.ErrConflict)
	}
	return uint64(reply.Header.Revision), nil
}

// Notify implements [ownership.Notifier].
func (o *Ownership) Notify(ctx context.Context, name string, changed func()) {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	// The notice of its creation covers a swap made while the watch was being set up.
	for range o.client.Watch(ctx, o.prefix+name, clientv3.WithCreatedNotify()) {
		changed()
	}
}

func (o *Ownership) unchanged(name string, version uint64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(o.prefix+name), "=", int64(version))
}

func (o *Ownership) wrap(name string, err error) error {
	return fmt.Errorf("etcd: key %q: %w", o.prefix+name, err)
}
