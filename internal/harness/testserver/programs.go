package testserver

import (
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// Redis starts redis-server without snapshots. Extra arguments, such as
// "--appendonly", "yes", must leave the log level alone. With "--tls-cert-file"
// it speaks only TLS.
func Redis(t testing.TB, args ...string) *Server {
	t.Helper()
	s := &Server{
		t: t, program: find(t, "redis-server", "redis-server"), dir: tempDir(t), attr: dependent(),
		ready: "Ready to accept connections", quit: syscall.SIGTERM,
	}
	return s.launch(func(port string) []string {
		ports := []string{"--port", port}
		if slices.Contains(args, "--tls-cert-file") {
			ports = []string{"--port", "0", "--tls-port", port}
		}
		return slices.Concat([]string{"--bind", host, "--save", ""}, ports, args)
	})
}

// Etcd starts an etcd cluster of one member. With "--cert-file" it speaks only TLS to clients.
func Etcd(t testing.TB, args ...string) *Server {
	t.Helper()
	s := &Server{
		t: t, program: find(t, "etcd-server", "etcd"), dir: tempDir(t), attr: dependent(),
		ready: "ready to serve client requests", quit: syscall.SIGTERM,
	}
	return s.launch(func(port string) []string {
		clients := "http://" + net.JoinHostPort(host, port)
		if slices.Contains(args, "--cert-file") {
			clients = "https://" + net.JoinHostPort(host, port)
		}
		peers := "http://" + net.JoinHostPort(host, freePort(t))
		return append([]string{
			"--name=test", "--data-dir=data", "--initial-cluster=test=" + peers,
			"--listen-client-urls=" + clients, "--advertise-client-urls=" + clients,
			"--listen-peer-urls=" + peers, "--initial-advertise-peer-urls=" + peers,
			"--heartbeat-interval=20", "--election-timeout=200", // a lone member waits this long to lead
		}, args...)
	})
}

// Promtool returns the path of Prometheus's tool for trying alerting rules.
func Promtool(t testing.TB) string {
	t.Helper()
	return find(t, "prometheus", "promtool")
}

// RedisOneWriter are arguments for [Redis] after which its only user is "sharding", with the password "secret".
var RedisOneWriter = strings.Fields("--user default off ~* &* +@all --user sharding on >secret ~* &* +@all")
