//go:build go1.25 && race

package migrate_test

// The race detector makes a run ten times slower.
func init() { *runs = 25 }
