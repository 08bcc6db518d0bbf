package sqltable

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/secret"
	"github.com/sharding/sharding/topology"
)

const homeName = "@home" // which no note can have

// A home is where a topology was written. A dump carries it along, and so gives itself away.
// It is saved as JSON. A failover changes none of it.
type home struct {
	Table   string `json:"table"`
	Server  string `json:"server,omitempty"`
	Release string `json:"release,omitempty"` // an upgrade in place may change Server with it
}

func (h home) is(here home) bool {
	return h.Table == here.Table && (h.Server == here.Server || h.Server == "" || here.Server == "" || h.Release != here.Release)
}

func (t *Topology) here(ctx context.Context) (h home, err error) {
	ctx, cancel := context.WithTimeout(ctx, t.cfg.Timeout)
	defer cancel()
	var identifiable bool
	if err = t.db.QueryRowContext(ctx, t.sql.Identity).Scan(&h.Table, &identifiable); err == nil && identifiable {
		err = t.db.QueryRowContext(ctx, t.sql.Server).Scan(&h.Server, &h.Release)
	}
	return h, err
}

// checkHome fails if the table is a copy. It reports whether the home is new to this process.
func (t *Topology) checkHome(ctx context.Context) (changed bool, err error) {
	known := t.home.Load()
	r, err := t.read(ctx, homeName, known)
	if err != nil || bytes.Equal(r.data, known.data) {
		return false, err
	}
	if r.version > 0 {
		var saved home
		if err := json.Unmarshal(r.data, &saved); err != nil {
			return false, fmt.Errorf("%w record of its home: %w", topology.ErrInvalid, err)
		}
		here, err := t.here(ctx)
		if err != nil {
			return false, err
		}
		if !saved.is(here) {
			return false, topology.ErrCopied
		}
	}
	t.home.Store(r)
	return true, nil
}

// setHome replaces the home of the given version with this one.
func (t *Topology) setHome(ctx context.Context, version uint64) error {
	here, err := t.here(ctx)
	if err != nil {
		return err
	}
	data, err := json.Marshal(here)
	if err != nil {
		return err
	}
	return t.swap(ctx, homeName, version, data)
}

// MarkOriginal ends [topology.ErrCopied] for a topology that has moved to this database, and
// still describes the same nodes. Nothing may use the place that it came from.
func (t *Topology) MarkOriginal(ctx context.Context) error {
	r, err := t.read(ctx, homeName, new(record))
	if err == nil {
		err = t.setHome(ctx, r.version)
	}
	return t.wrap(err)
}

// MarkCopy ends [topology.ErrCopied] for a topology that was copied along with its nodes. It
// needs a new address for every node, and forgets the last plan, which has the old ones.
func (t *Topology) MarkCopy(ctx context.Context, nodes []sharding.Node) error {
	r, err := t.read(ctx, documentName, new(record))
	if err == nil && r.version == 0 {
		err = topology.ErrNotFound
	}
	if err != nil {
		return t.wrap(err)
	}
	doc, _, err := t.decode(r.data)
	if err != nil {
		return err
	}
	if doc, err = readdressed(doc, nodes); err != nil {
		return t.wrap(err)
	}
	doc.Version++
	data, err := doc.MarshalJSON()
	if err == nil {
		_, err = t.db.ExecContext(ctx, t.sql.DeleteNotes, t.cfg.Cluster)
	}
	if err == nil {
		err = t.swap(ctx, documentName, r.version, data)
	}
	if err != nil {
		return t.wrap(err)
	}
	return t.MarkOriginal(ctx)
}

func readdressed(doc topology.Document, nodes []sharding.Node) (_ topology.Document, err error) {
	if err := secret.CheckNodes(nodes, nil); err != nil {
		return doc, fmt.Errorf("%w copy: %w", topology.ErrInvalid, err)
	}
	originals := doc.Layout.Nodes()
	for _, old := range originals {
		if !slices.ContainsFunc(nodes, func(node sharding.Node) bool { return node.ID == old.ID && node.Addr != "" }) {
			err = errors.Join(err, fmt.Errorf("node %q needs the address of its copy", old.ID))
		}
		if slices.ContainsFunc(nodes, func(node sharding.Node) bool { return node.Addr == old.Addr }) {
			err = errors.Join(err, fmt.Errorf("%s is the address of the original's node %q", secret.RedactAddress(old.Addr), old.ID))
		}
	}
	if err != nil {
		return doc, fmt.Errorf("%w copy: %w", topology.ErrInvalid, err)
	}
	for i := 0; err == nil && i < len(nodes); i++ {
		doc, err = doc.Readdress(nodes[i].ID, nodes[i].Addr)
	}
	return doc, err
}

// Delete removes the cluster's topology and notes, and the table if no other cluster is in it.
func (t *Topology) Delete(ctx context.Context) error {
	conn, err := t.db.Conn(ctx)
	if err != nil {
		return t.wrap(err)
	}
	defer func() { _ = conn.Close() }()
	if _, err = conn.ExecContext(ctx, t.sql.Delete, t.cfg.Cluster); err == nil {
		err = t.sql.DropIfEmpty(ctx, conn)
	}
	if t.home.Store(new(record)); err != nil && t.sql.Missing(err) {
		return nil
	}
	return t.wrap(err)
}
