package mysql

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"slices"

	"github.com/sharding/sharding/migrate"
)

// Import implements [migrate.Store]. It fails with [ErrSchema] if this database
// defines its sharded tables otherwise than the source, lacks a row that the batch
// refers to, or already has one of its unique values.
func (s *Store) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	var data payload
	if len(batch.Data) > 0 {
		if err := gob.NewDecoder(bytes.NewReader(batch.Data)).Decode(&data); err != nil {
			return fmt.Errorf("mysql: reading a batch: %w", err)
		}
	}
	return s.session(ctx, scope.Mover, func(c *session) error {
		return c.write(func() error {
			if due, err := c.claimBatch(scope, epoch, seq); !due {
				return err
			}
			found, err := s.catalogOf(c, epoch)
			if err != nil {
				return err
			}
			if err := c.deleteKeys(found, scope, batch.Delete); err != nil || len(batch.Data) == 0 {
				return err
			}
			return c.apply(found, data)
		})
	})
}

// claimBatch reports whether the batch is yet to be applied, and records that it is.
func (c *session) claimBatch(scope migrate.Scope, epoch, seq uint64) (bool, error) {
	// An epoch's slots leave Importing together, so locking the first holds them all.
	var last uint64
	if _, err := c.find(fmt.Sprintf("SELECT batch FROM sharding_fences WHERE slot = %d FOR UPDATE", scope.Slots[0]), &last); err != nil {
		return false, err
	}
	switch err := c.checkFences(scope.Slots, epoch, migrate.Importing); {
	case err != nil:
		return false, err
	case last < scope.Expect.Batch:
		return false, forgotten(last, scope.Expect.Batch)
	case seq <= last:
		return false, nil
	}
	err := c.exec(fmt.Sprintf("UPDATE sharding_fences SET batch = %d WHERE slot = %d", seq, scope.Slots[0]))
	return err == nil, err
}

func (c *session) deleteKeys(found *catalog, scope migrate.Scope, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	for _, t := range found.of(Sharded) {
		rows, err := t.selectKeys(scope, keys)
		if err == nil {
			err = c.delete(t, rows)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *session) delete(t *table, rows selection) error {
	return c.exec("DELETE " + t.String() + " FROM " + rows.of(t))
}

func (c *session) insert(t *table, tuples []byte) error {
	return c.exec("INSERT INTO " + t.String() + " (" + joinEach(t.copied(), ",", func(c *column) string { return quote(c.name) }) + ") VALUES " + string(tuples))
}

func (c *session) apply(found *catalog, data payload) error {
	if detail := differences(data.Shapes, found.shapes()); detail != "" {
		return fmt.Errorf("%w: %s; %s", ErrSchema, detail, defineAlike)
	}
	for _, step := range data.Steps {
		if err := c.applyStep(found.table(step.Table), step); err != nil {
			return err
		}
	}
	missing, err := c.unmet(data.Needs, " LOCK IN SHARE MODE")
	if missing != nil {
		return fmt.Errorf("%w: %s", ErrSchema, missing)
	}
	return err
}

func (c *session) applyStep(t *table, step step) error {
	switch {
	case step.Delete != nil:
		return c.delete(t, *step.Delete)
	case step.Verify != nil:
		held, err := c.readRows(t, *step.Verify, nil)
		if err == nil && held != step.Total {
			return fmt.Errorf("%w: changed rows of %s read back otherwise than they were sent", migrate.ErrMismatch, t)
		}
		return err
	}
	err := c.insert(t, step.Insert)
	if hasNumber(err, duplicateEntry) {
		return fmt.Errorf("%w: both nodes have a unique value of %s: %w; change one of the rows, or add %s to the index", ErrSchema, t, err, quote(t.keyName))
	}
	return err
}

const defineAlike = "define the tables alike on every node, and declare the same ones"

// differences describes the first table that two databases do not shard alike.
func differences(source, target []string) string {
	beyond := func(shapes, others []string) string {
		if i := slices.IndexFunc(shapes, func(shape string) bool { return !slices.Contains(others, shape) }); i >= 0 {
			return shapes[i]
		}
		return "nothing more"
	}
	if slices.Equal(source, target) {
		return ""
	}
	return fmt.Sprintf("the source shards %s; but the target %s", beyond(source, target), beyond(target, source))
}
