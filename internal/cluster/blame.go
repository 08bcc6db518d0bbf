package cluster

import (
	"errors"
	"fmt"
	"net"

	"github.com/sharding/sharding/migrate/protocol"
)

// Blame names the node in an error of its store, and marks a failure of the
// network that the adapter did not.
func Blame(node string, err error) error {
	var named *protocol.NodeError
	if err == nil || errors.As(err, &named) {
		return err
	}
	if !errors.Is(err, protocol.ErrUnreachable) && isNetworkError(err) {
		err = fmt.Errorf("%w: %w", protocol.ErrUnreachable, err)
	}
	return &protocol.NodeError{Node: node, Err: err}
}

func isNetworkError(err error) bool {
	var failed *net.OpError
	var unknown *net.DNSError
	return errors.As(err, &failed) || errors.As(err, &unknown)
}
