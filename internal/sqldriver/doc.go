// Package sqldriver is the database/sql driver behind an adapter's OpenDB.
//
// A statement goes from conn.go, which asks node.go for the key's owner and pool.go for one
// of its sessions, to the adapter's [Session], which sends it with its admission.
package sqldriver
