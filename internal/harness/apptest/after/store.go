// Package after is package before, converted.
package after

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"strconv"
	"strings"

	"github.com/sharding/sharding/shardsql"
)

// ErrTooMany means that a user's plan allows no more feeds.
var ErrTooMany = errors.New("too many feeds")

// A Store is the reader's database.
type Store struct {
	db       *sql.DB
	numbered bool // its parameters are $1, $2 and so on
}

// Close closes the database.
func (s *Store) Close() error { return s.db.Close() }

func (s *Store) q(query string) string {
	for n := 1; s.numbered && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", "$"+strconv.Itoa(n), 1)
	}
	return query
}

// SignUp adds a user. An address can be taken only once.
func (s *Store) SignUp(ctx context.Context, email string) error {
	id, err := shardsql.NextID(ctx, s.db, "users")
	if err != nil {
		return err
	}
	_, err = shardsql.For(s.db, strconv.FormatInt(id, 10)).ExecContext(ctx, s.q(`INSERT INTO users (id, email, plan) VALUES (?, ?, 'free')`), id, email)
	return err
}

// LogIn returns a new session's token.
func (s *Store) LogIn(ctx context.Context, email string) (token string, err error) {
	user, err := shardsql.KeyOf(ctx, s.db, "users.email", email)
	if err != nil {
		return "", err
	}
	token = rand.Text()
	_, err = s.db.ExecContext(ctx, s.q(`INSERT INTO sessions VALUES (?, ?)`), token, user)
	return token, err
}

// UserOf returns a session's user.
func (s *Store) UserOf(token string) (user string, err error) {
	err = s.db.QueryRow(s.q(`SELECT account FROM sessions WHERE token = ?`), token).Scan(&user)
	return user, err
}

// Subscribe adds a feed, if the user's plan has room.
func (s *Store) Subscribe(user, url string) error {
	tx, err := shardsql.For(s.db, user).Begin()
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	var room int
	err = tx.QueryRow(s.q(`SELECT p.feeds - (SELECT count(*) FROM feeds WHERE user_id = u.id)
		FROM users u JOIN plans p ON p.name = u.plan WHERE u.id = ?`), user).Scan(&room)
	if err == nil && room <= 0 {
		err = ErrTooMany
	}
	if err == nil {
		_, err = tx.Exec(s.q(`INSERT INTO feeds (user_id, url) VALUES (?, ?)`), user, url)
	}
	if err != nil {
		return err
	}
	return tx.Commit()
}

// Poll gives every user's feeds an entry.
func (s *Store) Poll(ctx context.Context, fetch func(url string) (title string)) error {
	rows, err := shardsql.QueryAll(ctx, s.db, `SELECT id, user_id, url FROM feeds`)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		var feed, user, url string
		if err := rows.Scan(&feed, &user, &url); err != nil {
			return err
		}
		if _, err := shardsql.For(s.db, user).Exec(s.q(`INSERT INTO entries (feed_id, title) VALUES (?, ?)`), feed, fetch(url)); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Unseen counts a user's entries that are new.
func (s *Store) Unseen(user string) (n int, err error) {
	err = shardsql.For(s.db, user).QueryRow(s.q(`SELECT count(*) FROM entries e JOIN feeds f ON f.id = e.feed_id WHERE f.user_id = ? AND NOT e.seen`), user).Scan(&n)
	return n, err
}

// SeeAll marks a user's entries as seen.
func (s *Store) SeeAll(user string) error {
	_, err := shardsql.For(s.db, user).Exec(s.q(`UPDATE entries SET seen = true WHERE feed_id IN (SELECT id FROM feeds WHERE user_id = ?)`), user)
	return err
}

// Leave deletes a user, with all that they have.
func (s *Store) Leave(user string) error {
	_, err := shardsql.For(s.db, user).Exec(s.q(`DELETE FROM users WHERE id = ?`), user)
	return err
}

// CleanUp deletes everyone's entries that have been seen.
func (s *Store) CleanUp(ctx context.Context) (int64, error) {
	return shardsql.ExecAll(ctx, s.db, `DELETE FROM entries WHERE seen`)
}
