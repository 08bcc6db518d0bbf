package mysql

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"

	"github.com/sharding/sharding/migrate"
)

// Stamp implements [migrate.Stamper]. It needs the privilege PROCESS.
func (s *Store) Stamp(ctx context.Context, schema bool) (stamp migrate.Stamp, err error) {
	err = s.session(ctx, 0, func(c *session) error {
		if stamp.Life, err = s.life.read(c); err != nil || !schema {
			return err
		}
		found, err := c.readCatalog()
		if err != nil {
			return err
		}
		storage, err := c.storage()
		if err != nil {
			return err
		}
		digest := sha256.New()
		for _, t := range found.of(Sharded) {
			if len(storage[t.name]) == 0 {
				return refusal([]migrate.Problem{untraceable(t)})
			}
			fmt.Fprintln(digest, t.shape(), t.adoption, t.triggers, storage[t.name])
			for _, r := range t.children {
				fmt.Fprintln(digest, r.child, r.Columns, r.onDelete, r.onUpdate)
			}
		}
		stamp.Schema = fmt.Sprintf("%x", digest.Sum(nil))
		return nil
	})
	return stamp, err
}

// A life tells one run of a server from the next, by UUID_SHORT. Its upper bits begin as
// the second in which the server started, and rise by one with every 16 million values,
// which a long move's marks can use up. A restart raises them to the present.
type life struct {
	mu      sync.Mutex
	name    string
	server  string
	upper   uint64
	upperAt uint64 // the server's time when that was read
}

func (l *life) read(c *session) (string, error) {
	var server string
	var upper, now uint64
	err := c.scan("SELECT concat_ws(' ', @@hostname, @@port, @@server_id), uuid_short() >> 24 & 0xFFFFFFFF, unix_timestamp()", &server, &upper, &now)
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

// storage returns InnoDB's numbers for each table and its partitions. They change
// with TRUNCATE and with a partition's exchange or loss, none of which fires a trigger.
func (c *session) storage() (map[string][]uint64, error) {
	// MySQL's INNODB_TABLES would open every table of the server.
	query := `SELECT substring(NAME, char_length(database()) + 2), SPACE FROM information_schema.INNODB_TABLESPACES_BRIEF
		WHERE NAME >= concat(database(), '/') AND NAME < concat(database(), '0') ORDER BY NAME`
	if c.mariaDB {
		query = `SELECT ` + fromFilename("substring_index(substring_index(NAME, '/', -1), '#', 1)") + `, TABLE_ID
			FROM information_schema.INNODB_SYS_TABLES WHERE ` + inThisDatabase("NAME") + ` ORDER BY NAME`
	}
	numbers := map[string][]uint64{}
	var name string
	var number uint64
	err := c.each(query, []any{&name, &number}, func() {
		whole, _, _ := strings.Cut(name, "#p#")
		numbers[whole] = append(numbers[whole], number)
	})
	return numbers, err
}

// MariaDB's InnoDB names a table "database/table", each as the name of a file.

func fromFilename(text string) string {
	return "convert(convert(CAST(" + text + " AS BINARY) USING filename) USING utf8mb4)"
}

func inThisDatabase(name string) string {
	return "CAST(substring_index(" + name + ", '/', 1) AS BINARY) = CAST(convert(database() USING filename) AS BINARY)"
}

func untraceable(t *table) migrate.Problem {
	return schemaProblem(fmt.Sprintf("this user sees no tablespace of %s's own, so a TRUNCATE during a move would go unnoticed", t),
		"grant it PROCESS, and give the table a tablespace of its own", fmt.Sprintf("ALTER TABLE %s TABLESPACE = innodb_file_per_table;", t))
}
