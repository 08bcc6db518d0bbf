// Package livetest holds the tests and benchmarks that reshard real servers
// under load. They are the same for every adapter, which describes itself in a
// file of its own.
//
// The benchmarks load a million rows, so run each once:
//
//	go test -run '^$' -bench . -benchtime 1x
package livetest
