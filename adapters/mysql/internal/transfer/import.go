package transfer

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Import implements [migrate.Store]. It fails with [ErrSchema] if this database
// defines its sharded tables otherwise than the source, lacks a row that the batch
// refers to, or already has one of its unique values.
func (s *Store) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	data, err := decode(batch.Data)
	if err != nil {
		return fmt.Errorf("mysql: reading a batch: %w", err)
	}
	return s.db.Session(ctx, scope.Mover, func(c *mydb.Session) error {
		if len(data.Floors) > 0 {
			if err := s.makeWay(c, scope, epoch, data.Floors); err != nil {
				return err
			}
		}
		return c.Write(func() error {
			if due, err := claimBatch(c, scope, epoch, seq); !due {
				return err
			}
			found, err := s.catalogOf(c, epoch)
			if err != nil {
				return err
			}
			if err := deleteKeys(c, found, scope, batch.Delete); err != nil || len(batch.Data) == 0 {
				return err
			}
			if err := listKeys(c, scope.Keyspace, epoch, data.Keys); err != nil {
				return err
			}
			return apply(c, found, data)
		})
	})
}

// claimBatch reports whether the batch is yet to be applied, and records that it is.
func claimBatch(c *mydb.Session, scope migrate.Scope, epoch, seq uint64) (bool, error) {
	// An epoch's slots leave Importing together, so locking the first holds them all.
	var last uint64
	if _, err := c.Find(fmt.Sprintf("SELECT batch FROM sharding_fences WHERE slot = %d FOR UPDATE", scope.Slots[0]), &last); err != nil {
		return false, err
	}
	switch err := checkFences(c, scope.Slots, epoch, migrate.Importing); {
	case err != nil:
		return false, err
	case last < scope.Expect.Batch:
		return false, forgotten(last, scope.Expect.Batch)
	case seq <= last:
		return false, nil
	}
	err := c.Exec(fmt.Sprintf("UPDATE sharding_fences SET batch = %d WHERE slot = %d", seq, scope.Slots[0]))
	return err == nil, err
}

func deleteKeys(c *mydb.Session, found *catalog.Catalog, scope migrate.Scope, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	for _, t := range found.Carried() {
		rows, err := selectKeys(t, scope, keys)
		if err == nil {
			err = deleteRows(c, t, rows)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func deleteRows(c *mydb.Session, t *catalog.Table, rows Selection) error {
	return c.Exec("DELETE " + t.String() + " FROM " + rows.Of(t))
}

// insert makes no copy of a statement or its arguments, which may be large.
func insert(c *mydb.Session, body []byte, step step) error {
	text := body[step.Insert.Start:step.Insert.End]
	statement := unsafe.String(unsafe.SliceData(text), len(text)) // a batch never changes
	if len(step.Args) == 0 {
		return c.Exec(statement)
	}
	prepared, err := c.Conn.PrepareContext(c.Ctx, statement) // or the driver might write the arguments into the text
	if err != nil {
		return err
	}
	defer func() { _ = prepared.Close() }()
	args := make([]any, len(step.Args))
	for i, arg := range step.Args {
		args[i] = body[arg.Start:arg.End]
	}
	_, err = prepared.ExecContext(c.Ctx, args...)
	return err
}

func apply(c *mydb.Session, found *catalog.Catalog, data payload) error {
	if detail := catalog.Differences(data.Shapes, found.Shapes()); detail != "" {
		return fmt.Errorf("%w: %s; %s", sqlschema.ErrSchema, detail, catalog.DefineAlike)
	}
	for _, step := range data.Steps {
		if err := applyStep(c, found.Carries(step.Table), data.body, step); err != nil {
			return err
		}
	}
	missing, err := firstMissing(c, data.Parents)
	if missing != nil {
		return fmt.Errorf("%w: %s", sqlschema.ErrSchema, missing)
	}
	return err
}

func applyStep(c *mydb.Session, t *catalog.Table, body []byte, step step) error {
	switch {
	case step.Delete != nil:
		return deleteRows(c, t, *step.Delete)
	case step.Verify != nil:
		held, err := readRows(c, t, *step.Verify, nil)
		if err == nil && held != step.Total {
			return fmt.Errorf("%w: changed rows of %s read back otherwise than they were sent", migrate.ErrMismatch, t)
		}
		return err
	}
	err := insert(c, body, step)
	if mydb.HasNumber(err, mydb.DuplicateEntry) {
		return fmt.Errorf("%w: both nodes have a unique value of %s: %w; change one of the rows, or add %s to the index", sqlschema.ErrSchema, t, err, mydb.Quote(t.KeyName))
	}
	return err
}
