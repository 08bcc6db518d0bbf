package reshard

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/sharding/sharding/migrate"
)

// A client is the only writer of its keys, so it knows what each should hold.
type client[S Adapter[Tx], Tx any] struct {
	*migrate.Client[Tx]
	demo         Demo[S, Tx]
	keys         []string
	acknowledged map[string]string
	writes       int
	slowest      time.Duration
}

func newClient[S Adapter[Tx], Tx any](demo Demo[S, Tx], guarded *migrate.Client[Tx], number int) *client[S, Tx] {
	c := &client[S, Tx]{Client: guarded, demo: demo, acknowledged: map[string]string{}}
	for i := number; i < demo.Keys; i += clientCount {
		c.keys = append(c.keys, fmt.Sprint("user:", i))
	}
	return c
}

func (c *client[S, Tx]) load(ctx context.Context) error {
	for _, key := range c.keys {
		if err := c.put(ctx, key, "first"); err != nil {
			return err
		}
	}
	return nil
}

// work checks a random key and then writes or deletes it, until stop is closed.
func (c *client[S, Tx]) work(ctx context.Context, stop <-chan struct{}) error {
	pace := time.NewTicker(time.Millisecond)
	defer pace.Stop()
	for {
		select {
		case <-stop:
			return nil
		case <-pace.C:
		}
		key := c.keys[rand.IntN(len(c.keys))]
		err := c.check(ctx, key)
		if err != nil {
			return err
		}
		if c.writes++; c.writes%5 == 0 {
			err = c.delete(ctx, key)
		} else {
			err = c.put(ctx, key, fmt.Sprint("write ", c.writes))
		}
		if err != nil {
			return err
		}
	}
}

func (c *client[S, Tx]) do(ctx context.Context, key string, fn func(Tx) error) error {
	start := time.Now()
	err := c.Do(ctx, key, fn)
	c.slowest = max(c.slowest, time.Since(start))
	return err
}

func (c *client[S, Tx]) put(ctx context.Context, key, value string) error {
	err := c.do(ctx, key, func(tx Tx) error { return c.demo.Put(ctx, tx, key, value) })
	if err == nil {
		c.acknowledged[key] = value
	}
	return err
}

func (c *client[S, Tx]) delete(ctx context.Context, key string) error {
	err := c.do(ctx, key, func(tx Tx) error { return c.demo.Delete(ctx, tx, key) })
	if err == nil {
		delete(c.acknowledged, key)
	}
	return err
}

func (c *client[S, Tx]) check(ctx context.Context, key string) error {
	var got string
	var found bool
	err := c.do(ctx, key, func(tx Tx) (err error) {
		got, found, err = c.demo.Get(ctx, tx, key)
		return err
	})
	switch want, exists := c.acknowledged[key]; {
	case err != nil:
		return err
	case exists && got != want:
		return fmt.Errorf("lost write: %s is %q, not %q", key, got, want)
	case !exists && found:
		return fmt.Errorf("deleted key is back: %s is %q", key, got)
	}
	return nil
}

func (c *client[S, Tx]) checkAll(ctx context.Context) error {
	for _, key := range c.keys {
		if err := c.check(ctx, key); err != nil {
			return err
		}
	}
	return nil
}
