// Package topologytest is empty. The tests of the first release's adapters import
// this path, and without it go mod tidy fails for anyone who uses one of those
// adapters with this root.
package topologytest
