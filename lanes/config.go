package lanes

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sharding/sharding"
)

// Config tunes a [Pool]. The zero value works.
type Config struct {
	// Lanes is how many batches may run at once, on each node if there is a
	// Layout. Zero means 8.
	Lanes int
	// BatchSize is the most items in a batch. Zero means 100.
	BatchSize int
	// Delay is how long the first item of a batch waits for the batch to fill.
	// Zero means 10 ms.
	Delay time.Duration
	// Backlog is how many batches may wait in a lane, behind the one that is
	// running, before Submit blocks. Zero means 4, or 256/BatchSize if that is more.
	Backlog int

	// Retries is how many more times a failed batch is tried. Its lane waits
	// meanwhile, so order is kept.
	Retries int
	// Backoff is the longest pause before the first retry. It doubles with each
	// further one, six times at most. Zero means 100 ms.
	Backoff time.Duration
	// Retryable reports whether an error of the handler deserves a retry. Nil
	// means that all do. A panic is never retried.
	Retryable func(err error) bool

	// Layout, if set, gives each of its nodes lanes of its own, so that all the
	// keys of a batch have one owner. The handler finds it by locating the
	// first item's key in the same layout.
	Layout sharding.Partitioner
}

func (c Config) withDefaults() (Config, error) {
	if err := cmp.Or(
		refuseNegative("Lanes", c.Lanes),
		refuseNegative("BatchSize", c.BatchSize),
		refuseNegative("Delay", c.Delay),
		refuseNegative("Backlog", c.Backlog),
		refuseNegative("Retries", c.Retries),
		refuseNegative("Backoff", c.Backoff),
	); err != nil {
		return Config{}, err
	}
	c.Lanes = cmp.Or(c.Lanes, 8)
	c.BatchSize = cmp.Or(c.BatchSize, 100)
	c.Delay = cmp.Or(c.Delay, 10*time.Millisecond)
	// A deeper queue of small batches keeps a run of items for one lane from
	// starving the others.
	c.Backlog = cmp.Or(c.Backlog, max(4, 256/c.BatchSize))
	c.Backoff = cmp.Or(c.Backoff, 100*time.Millisecond)
	if c.Retryable == nil {
		c.Retryable = func(error) bool { return true }
	}
	return c, nil
}

func refuseNegative[N int | time.Duration](field string, value N) error {
	if value < 0 {
		return fmt.Errorf("%w: %s is %v, below zero", ErrInvalid, field, value)
	}
	return nil
}
