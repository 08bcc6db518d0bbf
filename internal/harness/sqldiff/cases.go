package sqldiff

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/sharding/sharding/internal/harness/seeded"
)

const (
	selectName = `SELECT name FROM items WHERE org = ? AND id = ?`
	selectAll  = `SELECT * FROM items WHERE org = ? ORDER BY id`
)

func common(t *testing.T) map[string]func(*Run) {
	seed := seeded.Seed(t)
	return map[string]func(*Run){
		"statements":          statements,
		"failing statements":  failingStatements,
		"arguments":           arguments,
		"prepared statements": prepared,
		"transactions":        transactions,
		"isolation levels":    isolationLevels,
		"one connection":      oneConnection,
		"rows closed early":   rowsClosedEarly,
		"an ended context":    endedContext,
		"random operations":   func(r *Run) { randomOperations(r, rand.New(rand.NewPCG(seed, 0))) },
	}
}

func statements(r *Run) {
	r.Insert(r.DB, 1, "ann")
	r.Exec(r.DB, `INSERT INTO items VALUES (?, 2, 'bob', NULL), (?, 3, '', -0.01)`, r.Org, r.Org)
	r.Exec(r.DB, fmt.Sprintf(`UPDATE items SET name = 'cat' WHERE org = %d AND id > 2`, r.Org))
	r.Exec(r.DB, `DELETE FROM items WHERE org = ? AND id = 9`, r.Org)
	r.Exec(r.DB, selectAll, r.Org)
	r.QueryRow(r.DB, selectName, r.Org, 1)
	r.QueryRow(r.DB, selectName, r.Org, 9)
	r.Query(r.DB, `SELECT 1`)
	r.Query(r.DB, `SELECT * FROM items a JOIN items b ON a.org = b.org AND a.id < b.id WHERE a.org = ? ORDER BY a.id, b.id`, r.Org)
	r.Query(r.DB, `SELECT * FROM items WHERE org = ? AND id = 9`, r.Org)
	r.Note(r.DB.PingContext(r.Ctx))
}

func failingStatements(r *Run) {
	r.Insert(r.DB, 1, "ann")
	r.Insert(r.DB, 1, "again")
	r.Insert(r.DB, 2, "much too long a name")
	r.Exec(r.DB, `INSERT INTO items (org, id, name) VALUES (?, 4, 'new'), (?, 1, 'old')`, r.Org, r.Org)
	r.Exec(r.DB, `SELEC 1`)
	r.Query(r.DB, `SELECT absent FROM items WHERE org = ?`, r.Org)
	r.Query(r.DB, selectName, r.Org)
	r.Exec(r.DB, selectName, r.Org, 1, 2)
	r.Insert(r.DB, 5, "after")
}

func arguments(r *Run) {
	type text string
	name := "pointer"
	for id, value := range []any{
		text("named"), &name, []byte("bytes"), sql.NullString{String: "valuer", Valid: true}, `'\"?$1`, "ünï☃",
	} {
		r.Insert(r.DB, uint8(id), value)
	}
}

func prepared(r *Run) {
	_, err := r.DB.PrepareContext(r.Ctx, `SELEC 1`)
	r.Note(err)
	insert, err := r.DB.Prepare(r.SQL(`INSERT INTO items (org, id, name) VALUES (?, ?, ?)`)) // with no key
	if r.Note(err); err != nil {
		return
	}
	r.Result(insert.ExecContext(r.Ctx, r.Org, 1, "ann"))
	r.Result(insert.ExecContext(r.Ctx, r.Org, 1, "again"))
	r.Result(insert.ExecContext(r.Ctx, r.Org))
	r.Transact(nil, func(tx *sql.Tx) {
		r.Result(tx.Stmt(insert).Exec(r.Org, 2, "bob"))
		list, err := tx.Prepare(r.SQL(selectAll))
		if r.Note(err); err == nil {
			r.Rows(list.Query(r.Org))
		}
	})
	r.Note(insert.Close())
	r.Result(insert.ExecContext(r.Ctx, r.Org, 3, "closed"))
}

func transactions(r *Run) {
	r.Transact(nil, func(tx *sql.Tx) {
		r.Insert(tx, 1, "ann")
		r.QueryRow(tx, selectName, r.Org, 1)
		r.QueryRow(r.DB, selectName, r.Org, 1)
	})
	r.Transact(nil, func(tx *sql.Tx) {
		r.Insert(tx, 2, "undone")
		r.Note(tx.Rollback())
		r.Insert(tx, 3, "too late")
	})
	r.Transact(nil, func(tx *sql.Tx) {
		r.Insert(tx, 4, "before")
		r.Insert(tx, 1, "again")
		r.Insert(tx, 5, "after")
	})
	r.Transact(nil, func(tx *sql.Tx) {
		r.Insert(tx, 6, "kept")
		r.Exec(tx, `SAVEPOINT s`)
		r.Insert(tx, 1, "again")
		r.Exec(tx, `ROLLBACK TO SAVEPOINT s`)
		r.Insert(tx, 7, "kept")
	})
	r.Transact(nil, func(*sql.Tx) {})
}

// isolationLevels shows each level by what it sees of another's commit.
func isolationLevels(r *Run) {
	id := 0
	for level := sql.LevelDefault; level <= sql.LevelLinearizable; level++ {
		for _, readOnly := range []bool{false, true} {
			id += 2
			r.Transact(&sql.TxOptions{Isolation: level, ReadOnly: readOnly}, func(tx *sql.Tx) {
				r.QueryRow(tx, selectName, r.Org, id)
				if level != sql.LevelSerializable { // where the read may block the write
					r.Insert(r.DB, id, "outside")
				}
				r.QueryRow(tx, selectName, r.Org, id)
				r.Insert(tx, id+1, "inside")
			})
		}
	}
}

func oneConnection(r *Run) {
	conn, err := r.DB.Conn(r.Ctx)
	if r.Note(err); err != nil {
		return
	}
	r.Insert(conn, 1, "ann")
	r.Query(conn, selectAll, r.Org)
	tx, err := conn.BeginTx(r.Ctx, nil)
	if r.Note(err); err == nil {
		r.Insert(tx, 2, "bob")
		r.Note(tx.Commit())
	}
	r.Note(conn.PingContext(r.Ctx), conn.Close())
	r.Insert(conn, 3, "closed")
}

func rowsClosedEarly(r *Run) {
	for id := range 3 {
		r.Insert(r.DB, id, "ann")
	}
	for range 40 { // more than a pool holds
		rows, err := r.DB.QueryContext(r.Ctx, r.SQL(selectAll), r.Org)
		if r.Note(err); err == nil {
			r.Note(rows.Next(), rows.Close(), rows.Next(), rows.Err())
		}
	}
}

func endedContext(r *Run) {
	ctx, cancel := context.WithCancel(r.Ctx)
	tx, err := r.DB.BeginTx(ctx, nil)
	if r.Note(err); err == nil {
		r.Insert(tx, 1, "undone")
		cancel()
		err := tx.Commit() // races with database/sql's own rollback
		r.Note(errors.Is(err, context.Canceled) || errors.Is(err, sql.ErrTxDone))
	}
	cancel()
	r.Result(r.DB.ExecContext(ctx, r.SQL(`INSERT INTO items (org, id, name) VALUES (?, 2, 'never')`), r.Org))
	r.Insert(r.DB, 1, "done") // waits for the rollback
}

func randomOperations(r *Run, random *rand.Rand) {
	operate := func(h Handle) {
		switch id := random.IntN(8); random.IntN(5) {
		case 0:
			r.Insert(h, id, fmt.Sprint(random.Uint64N(2e10))) // too long half of the time
		case 1:
			r.Exec(h, `UPDATE items SET amount = amount + 1 WHERE org = ? AND id <= ?`, r.Org, id)
		case 2:
			r.Exec(h, `DELETE FROM items WHERE org = ? AND id = ?`, r.Org, id)
		case 3:
			r.QueryRow(h, selectName, r.Org, id)
		default:
			r.Query(h, selectAll, r.Org)
		}
	}
	for range 100 {
		if random.IntN(4) > 0 {
			operate(r.DB)
			continue
		}
		r.Transact(nil, func(tx *sql.Tx) {
			for range random.IntN(4) {
				operate(tx)
			}
			if random.IntN(3) == 0 {
				r.Note(tx.Rollback())
			}
		})
	}
}
