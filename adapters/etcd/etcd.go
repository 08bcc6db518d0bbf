// Package etcd keeps what a fleet shares in etcd: a [topology.Document], or the
// records of package ownership.
package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/feed"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/topology"
)

const retryDelay = 250 * time.Millisecond

// Config configures a [Store]. The zero value works.
type Config struct {
	// Options are passed to [sharding.Unmarshal], for a custom hash.
	Options []sharding.Option
	// Timeout limits each request; 0 means 5 seconds. Without it, etcd's client
	// would wait in silence for as long as the cluster is down.
	Timeout time.Duration
	// PollInterval is how long Watch waits for an event before it reads the key
	// anyway, since etcd does not promise that events arrive; 0 means 30 seconds.
	PollInterval time.Duration
}

// Store is a [topology.Store] that holds the document, as JSON, under one key.
type Store struct {
	client *clientv3.Client
	key    string
	cfg    Config
}

var _ topology.Store = (*Store)(nil)

// NewStore returns the store at key. It makes no request, so it works while etcd
// is down. The client stays the caller's to close.
func NewStore(client *clientv3.Client, key string, cfg Config) (*Store, error) {
	if client == nil || key == "" {
		return nil, fmt.Errorf("etcd: %w config: a store needs a client and a key", topology.ErrInvalid)
	}
	if cfg.Timeout < 0 || cfg.PollInterval < 0 {
		return nil, fmt.Errorf("etcd: %w config: Timeout is %v and PollInterval %v",
			topology.ErrInvalid, cfg.Timeout, cfg.PollInterval)
	}
	cfg.Options = slices.Clone(cfg.Options)
	cfg.Timeout = cmp.Or(cfg.Timeout, 5*time.Second)
	cfg.PollInterval = cmp.Or(cfg.PollInterval, 30*time.Second)
	return &Store{client: client, key: key, cfg: cfg}, nil
}

// Load implements [topology.Store].
func (s *Store) Load(ctx context.Context) (topology.Document, error) {
	stored, err := s.get(ctx)
	if err != nil {
		return topology.Document{}, err
	}
	doc, _, err := s.decode(stored.data)
	return doc, err
}

// CompareAndSwap implements [topology.Store]. A document that is too large for
// etcd is refused with [topology.ErrInvalid] and [sharding.ErrLimit].
func (s *Store) CompareAndSwap(ctx context.Context, next topology.Document) error {
	if err := topology.CheckAddresses(ctx, s, next); err != nil {
		return err
	}
	data, err := next.MarshalJSON()
	if err != nil {
		return s.wrap(err)
	}
	// Never save what this store could not load, as when it lacks a custom hash.
	if _, _, err := s.decode(data); err != nil {
		return err
	}
	// etcd's own count of the key's versions is no substitute for the document's:
	// it starts again when the key is copied to another cluster.
	var version uint64
	stored, err := s.get(ctx)
	if err == nil {
		_, version, err = s.decode(stored.data)
	}
	if err != nil && !errors.Is(err, topology.ErrNotFound) {
		return err
	}
	if next.Version != version+1 {
		return s.wrap(fmt.Errorf("%w: version %d cannot follow %d", topology.ErrConflict, next.Version, version))
	}
	return s.put(ctx, data, clientv3.Compare(clientv3.ModRevision(s.key), "=", stored.modified))
}

// put stores data if the key is unchanged. The client resends a transaction only
// when it knows that the first was not applied, so a failed comparison is never
// this swap's own doing.
func (s *Store) put(ctx context.Context, data []byte, unchanged clientv3.Cmp) error {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	reply, err := s.client.Txn(ctx).If(unchanged).Then(clientv3.OpPut(s.key, string(data))).Commit()
	switch {
	case tooLarge(err):
		return s.wrap(fmt.Errorf("%w document: %w: %d bytes is more than etcd's --max-request-bytes or the client's MaxCallSendMsgSize: %w",
			topology.ErrInvalid, sharding.ErrLimit, len(data), err))
	case err != nil:
		return s.wrap(err)
	case !reply.Succeeded:
		return s.wrap(fmt.Errorf("%w: another writer got in first", topology.ErrConflict))
	}
	return nil
}

// tooLarge recognizes the refusals of etcd and, for larger requests still, of
// gRPC at either end, which has no error value for it.
func tooLarge(err error) bool {
	return errors.Is(err, rpctypes.ErrRequestTooLarge) ||
		status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "larger than max")
}

// Watch implements [topology.Store]. It reports a change that does not raise
// the version as [topology.ErrRewound].
//
// etcd's events only prompt it to read the key, so it loses nothing to a
// compaction or a restart, and is never misled by a member that lags.
func (s *Store) Watch(ctx context.Context) iter.Seq2[topology.Document, error] {
	return func(yield func(topology.Document, error) bool) {
		var last record
		feed.Source[topology.Document]{
			Read: func(ctx context.Context) (data []byte, err error) {
				last, err = s.get(ctx)
				return last.data, err
			},
			Decode: s.decode,
			Wait: func(ctx context.Context) {
				if last.read == 0 || !s.awaitEvent(ctx, last.read) {
					_ = retry.Sleep(ctx, retryDelay) // the watch ends with ctx
				}
			},
			ErrNotFound: topology.ErrNotFound,
			ErrRewound:  topology.ErrRewound,
		}.Watch(ctx)(yield)
	}
}

// awaitEvent reports whether the key changed after a revision. It gives up when
// the watch fails or PollInterval passes.
func (s *Store) awaitEvent(ctx context.Context, after int64) bool {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), s.cfg.PollInterval)
	defer cancel()
	for reply := range s.client.Watch(ctx, s.key, clientv3.WithRev(after+1)) {
		if len(reply.Events) > 0 {
			return true
		}
	}
	return false
}

// A record is what a read of the key found.
type record struct {
	data     []byte
	modified int64 // the revision of the key's last change; 0 if there is no key
	changes  int64 // since the key was created
	read     int64 // the cluster's revision; 0 if the read failed
}

// get is linearizable, as etcd's reads are by default.
func (s *Store) get(ctx context.Context) (record, error) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	reply, err := s.client.Get(ctx, s.key)
	if err != nil {
		return record{}, s.wrap(err)
	}
	if len(reply.Kvs) == 0 {
		return record{read: reply.Header.Revision}, s.wrap(topology.ErrNotFound)
	}
	kv := reply.Kvs[0]
	return record{data: kv.Value, modified: kv.ModRevision, changes: kv.Version, read: reply.Header.Revision}, nil
}

func (s *Store) decode(data []byte) (topology.Document, uint64, error) {
	doc, err := topology.Unmarshal(data, s.cfg.Options...)
	if err != nil {
		return topology.Document{}, 0, s.wrap(err)
	}
	return doc, doc.Version, nil
}

func (s *Store) wrap(err error) error {
	return fmt.Errorf("etcd: key %q: %w", s.key, err)
}
