package postgres_test

import (
	"context"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/ownership"
)

func ExampleCheckToken() {
	const dsn = "postgres://app@localhost/games"
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, dsn)
	if err != nil {
		log.Fatal(err)
	}
	if err := postgres.SetupTokens(ctx, pool.Exec); err != nil {
		log.Fatal(err)
	}
	store, err := postgres.OpenOwnership(dsn, "rooms")
	if err != nil {
		log.Fatal(err)
	}
	member, err := ownership.Join(ctx, store, ownership.Config[struct{}]{
		Self: sharding.Node{ID: "game-1"},
		Open: func(ctx context.Context, g ownership.Grant) (struct{}, error) {
			return struct{}{}, postgres.CheckToken(ctx, pool.QueryRow, "rooms", g)
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	err = member.Do(ctx, "lobby", func(ctx context.Context, g ownership.Grant, _ struct{}) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if err := postgres.CheckToken(ctx, tx.QueryRow, "rooms", g); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, "UPDATE rooms SET players = players + 1 WHERE name = 'lobby'")
			return err
		})
	})
	if err != nil {
		log.Fatal(err)
	}
}
