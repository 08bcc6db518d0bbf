package balance

import (
	"context"
	"errors"

	"github.com/sharding/sharding/internal/netfault"
)

// Failed marks an error as the node's fault, in a call that must not be made
// again. [Pool.Do] returns err itself. Failed(nil) is nil.
func Failed(err error) error { return mark(err, false) }

// Retry marks an error as the node's fault, in a call that is safe to make again
// on another node: a read, or one that was refused. Retry(nil) is nil.
func Retry(err error) error { return mark(err, true) }

type markedError struct {
	error
	safe bool
}

func (e *markedError) Unwrap() error { return e.error }

func mark(err error, safe bool) error {
	if err == nil {
		return nil
	}
	return &markedError{err, safe}
}

// unmarked keeps an enclosing Do from taking this one's mark for its own.
func unmarked(err error) error {
	var marked *markedError
	switch {
	case !errors.As(err, &marked):
		return err
	case error(marked) == err: //nolint:errorlint // only the outermost can be dropped
		return marked.error
	}
	return &spentError{err}
}

// A spentError hides the mark that it wraps from errors.As, and nothing else.
type spentError struct{ error }

func (e *spentError) Is(target error) bool { return errors.Is(e.error, target) }

func (e *spentError) As(target any) bool {
	_, isMark := target.(**markedError)
	return !isMark && errors.As(e.error, target)
}

// An outcome is what a call's error says of its node.
type outcome int

const (
	answered   outcome = iota
	unknown            // the caller gave up, or another pool failed
	failed             // the call may have had its effect
	repeatable         // it failed, and may be made again
	unsent             // it could not connect
)

func outcomeOf(err error) outcome {
	if err == nil {
		return answered
	}
	var marked *markedError
	isMarked := errors.As(err, &marked)
	switch {
	case errors.Is(err, context.Canceled), !isMarked && errors.Is(err, ErrUnavailable):
		return unknown
	case isMarked && !marked.safe:
		return failed
	case netfault.Unsent(err):
		return unsent
	case isMarked:
		return repeatable
	case netfault.Broken(err):
		return failed
	}
	return answered
}
