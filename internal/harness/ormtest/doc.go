// Package ormtest runs one small application, written with sqlc, sqlx and GORM,
// through a move. It is a module of its own so that nothing else depends on them.
//
// After changing the SQL under sqlc/, run `sqlc generate` here.
package ormtest
