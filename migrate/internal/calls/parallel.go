package calls

import (
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding/internal/panics"
)

// Spawn runs job in a group, where neither a panic nor runtime.Goexit can pass for success.
func Spawn(group *errgroup.Group, job func() error) {
	group.Go(func() error {
		result := make(chan error, 1)
		go func() {
			err := panics.ErrGoexit
			defer func() { result <- err }()
			err = panics.Catch(job)
		}()
		return <-result
	})
}

// Parallel calls fn on the items at once, and returns every failure.
func Parallel[T any](items []T, fn func(i int, item T) error) error {
	const most = 256
	errs := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(most)
	for i, item := range items {
		errs[i] = panics.ErrGoexit
		group.Go(func() error {
			errs[i] = panics.Catch(func() error { return fn(i, item) })
			return nil
		})
	}
	_ = group.Wait() // the failures are in errs
	return errors.Join(errs...)
}
