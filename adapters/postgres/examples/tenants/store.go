package main

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/query"
	"github.com/sharding/sharding/shardsql"
)

const (
	pageSize        = 20
	uniqueViolation = "23505"
)

var errTaken = errors.New("that address is taken")

type user struct {
	Org   string `json:"org"`
	Email string `json:"email"`
	Name  string `json:"name"`
}

type page struct {
	Users []user `json:"users"`
	Next  string `json:"next,omitempty"`
}

type store struct {
	db      *sql.DB
	cluster *migrate.Client[*sql.Tx]
}

// usersOf is as it would be with one database.
func (s store) usersOf(ctx context.Context, org string) ([]user, error) {
	return scanUsers(s.db.QueryContext(ctx, `SELECT * FROM users WHERE org = $1 ORDER BY email`, org))
}

func (s store) addUser(ctx context.Context, u user) error {
	_, err := s.db.ExecContext(ctx, `INSERT INTO users VALUES ($1, $2, $3)`, u.Org, u.Email, u.Name)
	if failure := new(pgconn.PgError); errors.As(err, &failure) && failure.Code == uniqueViolation {
		return errTaken
	}
	return err
}

// userByEmail asks two nodes at most, however many there are.
func (s store) userByEmail(ctx context.Context, email string) (u user, err error) {
	if u.Org, err = shardsql.KeyOf(ctx, s.db, "users.email", email); err != nil {
		return u, err
	}
	err = shardsql.For(s.db, u.Org).QueryRowContext(ctx, `SELECT email, name FROM users WHERE email = $1`, email).Scan(&u.Email, &u.Name)
	return u, err
}

func (s store) allUsers(ctx context.Context, cursor string) (page, error) {
	byEmail := migrate.Sorted[*sql.Tx, user, string]{
		Fetch: func(ctx context.Context, tx *sql.Tx, _ []int, from *string, limit int) ([]user, error) {
			return scanUsers(tx.QueryContext(ctx, `SELECT * FROM users
				WHERE email >= coalesce($1, '') ORDER BY email LIMIT $2`, from, limit))
		},
		Key:     func(u user) string { return u.Email },
		Compare: strings.Compare, // the column is COLLATE "C"
	}
	users, next, err := byEmail.Page(ctx, s.cluster, query.Config{}, cursor, pageSize)
	return page{users, next}, err
}

func (s store) usersByDomain(ctx context.Context) (map[string]int, error) {
	count := func(ctx context.Context, tx *sql.Tx, _ []int) (map[string]int, error) {
		rows, err := tx.QueryContext(ctx, `SELECT split_part(email, '@', -1), count(*) FROM users GROUP BY 1`)
		if err != nil {
			return nil, err
		}
		defer func() { _ = rows.Close() }()
		counts := map[string]int{}
		for rows.Next() {
			var domain string
			var n int
			if err := rows.Scan(&domain, &n); err != nil {
				return nil, err
			}
			counts[domain] = n
		}
		return counts, rows.Err()
	}
	return migrate.Aggregate(ctx, s.cluster, query.Config{}, count, func(a, b int) int { return a + b })
}

func scanUsers(rows *sql.Rows, err error) ([]user, error) {
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	users := []user{}
	for rows.Next() {
		var u user
		if err := rows.Scan(&u.Org, &u.Email, &u.Name); err != nil {
			return nil, err
		}
		users = append(users, u)
	}
	return users, rows.Err()
}
