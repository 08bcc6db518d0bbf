package main

import (
	"context"
	"errors"
	"io"
	"log"
	"net/rpc"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/ownership"
)

var jobs = []string{"backup", "billing", "cleanup", "digest", "export", "index", "invoices", "payroll", "prices", "reminders", "reports", "sitemap"}

const (
	slots  = 12
	period = 200 * time.Millisecond // of every job
)

// A schedule is a slot's state: when each of its jobs is next due. It is
// loaded from the record of runs, so a new owner makes up the runs that a dead one missed.
type schedule map[string]time.Time

// work runs the jobs that this process owns, until its input ends.
func work(name, addr string, input io.Reader) error {
	client, err := rpc.Dial("tcp", addr)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	db, ctx := remote{client}, context.Background()

	member, err := ownership.Join(ctx, db, ownership.Config[schedule]{
		Self: sharding.Node{ID: name}, Slots: slots, TTL: 2 * time.Second,
		Open: db.loadSchedule,
	})
	if err != nil {
		return err
	}
	left := make(chan error)
	go func() {
		_, _ = io.Copy(io.Discard, input) // a service would wait for SIGTERM
		left <- member.Leave(ctx)
	}()

	for ticks := time.Tick(period / 4); ; {
		select {
		case err := <-left:
			return err
		case <-ticks:
		}
		for _, job := range jobs {
			err := member.Do(ctx, job, func(ctx context.Context, g ownership.Grant, due schedule) error {
				moving, cancel := member.UntilMove(ctx, g)
				defer cancel()
				for ; due[job].Before(time.Now()) && moving.Err() == nil; due[job] = due[job].Add(period) {
					if err := db.record(ctx, Run{Job: job, Due: due[job], Worker: name, Grant: g}); err != nil {
						return err
					}
				}
				return nil
			})
			if err != nil && !errors.Is(err, ownership.ErrNotOwner) {
				log.Printf("%s: %s: %v", name, job, err)
			}
		}
	}
}
