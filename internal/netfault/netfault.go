// Package netfault tells what a network call's error shows about the peer.
package netfault

import (
	"errors"
	"io"
	"net"
)

// Unsent reports whether err is a failure to connect, so that nothing was sent.
func Unsent(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial"
}

// Broken reports whether err is a connection's failure or a timeout, as opposed
// to an answer.
func Broken(err error) bool {
	var (
		op      *net.OpError
		timeout interface{ Timeout() bool }
	)
	return errors.As(err, &op) || errors.As(err, &timeout) && timeout.Timeout() ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
