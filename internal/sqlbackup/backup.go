package sqlbackup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// eachNode works on a few nodes at a time, since many may share a server. It stops at the first failure.
func eachNode(ctx context.Context, nodes []sharding.Node, fn func(context.Context, sharding.Node) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for _, node := range nodes {
		group.Go(func() error {
			err := ctx.Err()
			if err == nil {
				err = fn(ctx, node)
			}
			if err != nil {
				return &migrate.NodeError{Node: node.ID, Err: err}
			}
			return nil
		})
	}
	return group.Wait()
}

// A meter counts the bytes that are written to it, and reports one call at a time.
type meter struct {
	mu sync.Mutex
	shardsql.BackupProgress
	report func(shardsql.BackupProgress)
}

func (m *meter) add(nodes, bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.Nodes, m.Bytes = m.Nodes+nodes, m.Bytes+int64(bytes); m.report != nil {
		m.report(m.BackupProgress)
	}
}

func (m *meter) Write(data []byte) (int, error) {
	m.add(0, len(data))
	return len(data), nil
}

// Backup saves a cluster in a folder that is new or empty. If it fails, it leaves that empty.
func Backup(ctx context.Context, e Engine, mover *migrate.Mover, dsn func(sharding.Node) string, dir string, cfg shardsql.BackupConfig) (err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if entries, err := os.ReadDir(dir); err != nil {
		return err
	} else if len(entries) > 0 {
		return fmt.Errorf("%w folder: %s is not empty; give each backup a new one", migrate.ErrInvalid, dir)
	}
	m := manifest{Format: 1, Engine: e.Name(), SHA256: map[string]string{}}
	var mu sync.Mutex
	note := func(name, sum string) {
		mu.Lock()
		defer mu.Unlock()
		if sum != "" { // the file was created
			m.SHA256[name] = sum
		}
	}
	defer func() {
		for name := range m.SHA256 {
			if err != nil {
				_ = os.Remove(filepath.Join(dir, name)) // without a manifest, what is left is refused
			}
		}
	}()
	err = mover.Hold(ctx, func(ctx context.Context, doc topology.Document) error {
		m.Taken = time.Now().UTC().Truncate(time.Second)
		sum, err := writeJSON(filepath.Join(dir, topologyFile), doc)
		if note(topologyFile, sum); err != nil {
			return err
		}
		nodes := doc.Layout.Nodes()
		progress := &meter{BackupProgress: shardsql.BackupProgress{TotalNodes: len(nodes)}, report: cfg.Progress}
		save := func(ctx context.Context, node sharding.Node) error {
			name := dumpFile(node.ID)
			sum, err := writeFile(filepath.Join(dir, name), func(w io.Writer) error { return e.Dump(ctx, dsn(node), io.MultiWriter(w, progress)) })
			if note(name, sum); err == nil {
				progress.add(1, 0)
			}
			return err
		}
		// The node with the global tables goes last, so that its counters are past every ID that the others have.
		last := slices.IndexFunc(nodes, func(node sharding.Node) bool { return node.ID == doc.Layout.Locate(migrate.GlobalKey) })
		if err := eachNode(ctx, slices.Concat(nodes[:last], nodes[last+1:]), save); err != nil {
			return err
		}
		return eachNode(ctx, nodes[last:last+1], save)
	})
	if err != nil {
		return err
	}
	sum, err := writeJSON(filepath.Join(dir, manifestFile), m)
	if note(manifestFile, sum); err != nil {
		return err
	}
	return syncFolder(dir)
}

// Restore makes a new cluster of empty databases, under the mover's empty topology store.
// It returns the problems that the cluster has.
func Restore(ctx context.Context, e Engine, mover *migrate.Mover, dsn func(sharding.Node) string, dir string, nodes []sharding.Node, cfg shardsql.BackupConfig) ([]migrate.Problem, error) {
	f, err := openFolder(ctx, e, dir, cfg.Options)
	if err != nil {
		return nil, err
	}
	if nodes, err = replacements(f.doc.Layout.Nodes(), nodes); err != nil {
		return nil, err
	}
	if _, err := mover.Topology(ctx); err == nil || errors.Is(err, topology.ErrInvalid) || errors.Is(err, migrate.ErrNeedsUpgrade) {
		return nil, fmt.Errorf("%w: the topology already has a cluster; a restored one needs a place of its own", shardsql.ErrBackup)
	} else if !errors.Is(err, topology.ErrNotFound) {
		return nil, err
	}
	err = eachNode(ctx, nodes, func(ctx context.Context, node sharding.Node) error {
		table, err := e.AnyTable(ctx, dsn(node))
		if table != "" {
			return fmt.Errorf("%w: the database has table %s, and must be empty", shardsql.ErrBackup, table)
		}
		return err
	})
	if err == nil && cfg.Confirm != nil {
		err = cfg.Confirm(shardsql.Preview{Taken: f.Taken})
	}
	if err != nil {
		return nil, err
	}
	progress := &meter{BackupProgress: shardsql.BackupProgress{TotalNodes: len(nodes)}, report: cfg.Progress}
	err = eachNode(ctx, nodes, func(ctx context.Context, node sharding.Node) error {
		err := f.read(ctx, dumpFile(node.ID), func(dump io.Reader) error { return e.Load(ctx, dsn(node), io.TeeReader(dump, progress)) })
		if err == nil {
			progress.add(1, 0)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("no cluster was made, and its databases must be emptied before another try: %w", err)
	}
	err = mover.Rebuild(ctx, f.doc, nodes, func(conflicts []migrate.Conflict) error {
		if len(conflicts) > 0 { // rows were on the wrong node when they were saved
			return fmt.Errorf("%w: node %q does not have slot %d to itself", migrate.ErrUnprepared, conflicts[0].Owner, conflicts[0].Slots[0])
		}
		return nil
	})
	if err != nil {
		return nil, migrate.RemedyRebuild.Errorf("the databases are loaded, but the topology is yet to be made: %w", err)
	}
	// The claims were saved at another instant than the rows.
	if err := sqladmin.ClaimUnique(ctx, e, mover); err != nil {
		return nil, fmt.Errorf("the cluster is restored, but its unique values are not all claimed: %w", err)
	}
	return mover.Verify(ctx)
}

// replacements returns the saved nodes at the addresses given. None keeps its old one by default.
func replacements(saved, given []sharding.Node) ([]sharding.Node, error) {
	for i, node := range saved {
		at := slices.IndexFunc(given, func(n sharding.Node) bool { return n.ID == node.ID })
		if at < 0 || len(given) != len(saved) {
			ids := make([]string, len(saved))
			for i, node := range saved {
				ids[i] = node.ID
			}
			return nil, fmt.Errorf("%w: give a new address for each of its nodes, which are %q", shardsql.ErrBackup, ids)
		}
		saved[i].Addr = given[at].Addr
	}
	return saved, nil
}
