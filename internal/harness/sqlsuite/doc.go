// Package sqlsuite holds the tests and benchmarks that every SQL engine must pass
// alike. They use only public names, on real servers. An engine describes itself
// in a file of its own, such as postgres_test.go.
//
// The benchmarks report multiples of the same work unsharded. Run each once:
//
//	go test -run '^$' -bench . -benchtime 1x
package sqlsuite
