package transfer

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Stamp implements [migrate.Stamper]. It needs the privilege PROCESS.
func (s *Store) Stamp(ctx context.Context, schema bool) (stamp migrate.Stamp, err error) {
	err = s.db.Session(ctx, 0, func(c *mydb.Session) error {
		if stamp.Life, err = s.life.read(c); err != nil || !schema {
			return err
		}
		found, err := catalog.Read(c)
		if err != nil {
			return err
		}
		storage, err := catalog.Storage(c)
		if err != nil {
			return err
		}
		digest := sha256.New()
		for _, t := range found.Of(sqlschema.Sharded) {
			if len(storage[t.Name]) == 0 {
				return sqlschema.Refusal([]migrate.Problem{catalog.Untraceable(t)})
			}
			fmt.Fprintln(digest, t.Shape(), t.Adoption, t.Triggers, storage[t.Name])
			for _, r := range t.Children {
				fmt.Fprintln(digest, r.Child, r.Columns, r.OnDelete, r.OnUpdate)
			}
		}
		stamp.Schema = fmt.Sprintf("%x", digest.Sum(nil))
		return nil
	})
	return stamp, err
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

// Features implements [migrate.Versioned].
func (s *Store) Features(ctx context.Context) (migrate.Features, error) {
	if err := s.db.Check(ctx); err != nil {
		return migrate.Features{}, err
	}
	if err := mydb.CheckFormat(ctx, s.db.Pool); err != nil {
		return migrate.Features{}, mydb.Wrap(err)
	}
	return migrate.Features{Patches: true}, nil
}
