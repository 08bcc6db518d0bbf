// Package serveraddr checks the address of a cache server.
package serveraddr

import (
	"fmt"
	"net"
	"strings"

	"github.com/sharding/sharding/internal/secret"
)

// Network returns "tcp" for a host:port, and "unix" for the path of a socket.
func Network(addr string) (string, error) {
	host, port, err := net.SplitHostPort(addr)
	switch {
	case strings.Contains(addr, "://") || secret.In(addr):
	case strings.Contains(addr, "/"):
		return "unix", nil
	case err == nil && port != "" && !strings.ContainsAny(host+port, "@, \t\r\n"):
		return "tcp", nil
	}
	return "", fmt.Errorf("address %q is neither host:port nor the path of a socket", secret.RedactAddress(addr))
}
