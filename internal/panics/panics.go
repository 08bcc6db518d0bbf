// Package panics keeps a panic in a user's callback from ending the program on
// a goroutine that the user cannot guard.
package panics

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// ErrGoexit is the error to assume until [Catch] returns, which it never does if
// f calls runtime.Goexit, as t.FailNow does.
var ErrGoexit = errors.New("a callback ended its goroutine")

// Catch returns the result of f. If f panics, the error has the panic's value
// and stack, and wraps the value if that is an error.
func Catch(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = Error(value)
		}
	}()
	return f()
}

// Error is the error that [Catch] makes of a recovered value, for paths too hot
// for its two extra calls. Call it from the deferred function, while the stack
// still shows the panic.
func Error(value any) error {
	if err, ok := value.(error); ok {
		return fmt.Errorf("panic: %w\n\n%s", err, debug.Stack())
	}
	return fmt.Errorf("panic: %v\n\n%s", value, debug.Stack())
}
