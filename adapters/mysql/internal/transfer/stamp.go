package transfer

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Stamp implements [migrate.Stamper]. It needs the privilege PROCESS.
func (s *Store) Stamp(ctx context.Context, schema bool) (stamp migrate.Stamp, err error) {
	err = s.db.Session(ctx, 0, func(c *mydb.Session) error {
		if stamp.Life, err = s.life.read(c); err != nil || !schema && !s.schema.inUse() {
			return err
		}
		// A move asks for no schema just before it freezes, which is the time to read one that may have changed.
		digest, err := s.schema.read(c, stamp.Life)
		if !schema {
			return nil
		}
		stamp.Schema = digest
		return err
	})
	return stamp, err
}

// A schemaWatch keeps a digest of the definitions for as long as the server has
// counted no DDL, so that a freeze does not grow with the number of tables.
type schemaWatch struct {
	last atomic.Pointer[schemaReading]
}

type schemaReading struct{ counts, digest string }

func (w *schemaWatch) inUse() bool { return w.last.Load() != nil }

func (w *schemaWatch) read(c *mydb.Session, life string) (string, error) {
	counts := life
	var name, count string
	err := c.Each(`SHOW GLOBAL STATUS WHERE Variable_name IN ('Com_alter_table', 'Com_create_table', 'Com_drop_table', 'Com_rename_table',
		'Com_truncate', 'Com_create_index', 'Com_drop_index', 'Com_create_trigger', 'Com_drop_trigger', 'Com_optimize', 'Com_repair', 'Com_drop_db')`,
		[]any{&name, &count}, func() { counts += " " + count })
	if last := w.last.Load(); err == nil && last != nil && last.counts == counts {
		return last.digest, nil
	}
	// A statement is counted as it starts, and one that is running will not be counted again.
	var running bool
	if err == nil {
		running, err = c.Exists(`information_schema.PROCESSLIST WHERE ID <> connection_id() AND
			lower(INFO) REGEXP '(^|[^a-z_])(alter|create|drop|rename|truncate|optimize|repair)[^a-z_]'`)
	}
	if err != nil {
		return "", err
	}
	digest, err := digestSchema(c)
	if err == nil && !running {
		w.last.Store(&schemaReading{counts, digest})
	}
	return digest, err
}

func digestSchema(c *mydb.Session) (string, error) {
	found, err := catalog.Read(c)
	if err != nil {
		return "", err
	}
	storage, err := catalog.Storage(c)
	if err != nil {
		return "", err
	}
	digest := sha256.New()
	for _, t := range found.Moving() {
		if len(storage[t.Name]) == 0 {
			return "", sqlschema.Refusal([]migrate.Problem{catalog.Untraceable(t)})
		}
		// The first move of a database that was empty gives it its triggers, after this has been read.
		theirs := slices.DeleteFunc(slices.Clone(t.Triggers), catalog.Trigger.Ours)
		fmt.Fprintln(digest, t.Shape(), theirs, len(t.MissingTriggers()), storage[t.Name])
		for _, r := range t.Children {
			fmt.Fprintln(digest, r.Child, r.Columns, r.OnDelete, r.OnUpdate)
		}
	}
	return fmt.Sprintf("%x", digest.Sum(nil)), nil
}

// A bootWatch tells one run of a server from the next, by UUID_SHORT. Its upper bits begin as
// the second in which the server started, and rise by one with every 16 million values,
// which a long move's marks can use up. A restart raises them to the present.
type bootWatch struct {
	mu      sync.Mutex
	name    string
	server  string
	upper   uint64
	upperAt uint64 // the server's time when that was read
}

func (l *bootWatch) read(c *mydb.Session) (string, error) {
	var server string
	var upper, now uint64
	err := c.Scan("SELECT concat_ws(' ', @@hostname, @@port, @@server_id), uuid_short() >> 24 & 0xFFFFFFFF, unix_timestamp()", &server, &upper, &now)
	if err != nil {
		return "", err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if same := server == l.server && (upper == l.upper || l.upper < upper && upper < l.upperAt); !same {
		l.name = fmt.Sprint(server, " ", upper)
	}
	l.server, l.upper, l.upperAt = server, upper, now
	return l.name, nil
}
