// Package panics keeps a panic in a user's callback from ending the program on
// a goroutine that the user cannot guard.
package panics

import (
	"fmt"
	"runtime/debug"
)

// Catch returns the result of f. If f panics, the error has the panic's value
// and stack, and wraps the value if that is an error.
func Catch(f func() error) (err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case error:
			err = fmt.Errorf("panic: %w\n\n%s", value, debug.Stack())
		default:
			err = fmt.Errorf("panic: %v\n\n%s", value, debug.Stack())
		}
	}()
	return f()
}
