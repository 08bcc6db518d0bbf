package testserver

import (
	"net"
	"syscall"
	"testing"
)

// Redis starts redis-server without snapshots. Extra arguments, such as
// "--appendonly", "yes", must leave the log level alone.
func Redis(t testing.TB, args ...string) *Server {
	t.Helper()
	s := &Server{
		t: t, program: find(t, "redis-server", "redis-server"), dir: tempDir(t), attr: dependent(),
		ready: "Ready to accept connections", quit: syscall.SIGTERM,
	}
	return s.launch(func(port string) []string {
		return append([]string{"--bind", host, "--port", port, "--save", ""}, args...)
	})
}

// Etcd starts an etcd cluster of one member.
func Etcd(t testing.TB) *Server {
	t.Helper()
	s := &Server{
		t: t, program: find(t, "etcd-server", "etcd"), dir: tempDir(t), attr: dependent(),
		ready: "ready to serve client requests", quit: syscall.SIGTERM,
	}
	return s.launch(func(port string) []string {
		clients := "http://" + net.JoinHostPort(host, port)
		peers := "http://" + net.JoinHostPort(host, freePort(t))
		return []string{
			"--name=test", "--data-dir=data", "--initial-cluster=test=" + peers,
			"--listen-client-urls=" + clients, "--advertise-client-urls=" + clients,
			"--listen-peer-urls=" + peers, "--initial-advertise-peer-urls=" + peers,
			"--heartbeat-interval=20", "--election-timeout=200", // a lone member waits this long to lead
		}
	})
}

// Promtool returns the path of Prometheus's tool for trying alerting rules.
func Promtool(t testing.TB) string {
	t.Helper()
	return find(t, "prometheus", "promtool")
}
