// Package sockettest tries package ownership with gorilla's and coder's WebSockets.
// It is a module of its own, so that users download neither.
package sockettest
