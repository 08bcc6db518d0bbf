// Jobs spreads scheduled jobs over three worker processes. It kills one, starts a
// fourth and lets another leave, and exits with status 1 unless every job has run
// once for each time that it was due.
//
// It needs nothing installed: the first process stands in for the database.
// worker.go is the part that a service would have.
package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/sharding/sharding/ownership"
)

// A process is a worker if these are set.
const (
	nameVariable     = "JOBS_WORKER"
	databaseVariable = "JOBS_DATABASE"
)

func main() {
	var err error
	if name := os.Getenv(nameVariable); name != "" {
		err = work(name, os.Getenv(databaseVariable), os.Stdin)
	} else {
		err = run(os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "jobs:", err)
		os.Exit(1)
	}
}

func run(out io.Writer) error {
	db, err := startDatabase()
	if err != nil {
		return err
	}
	d := &demo{db: db, out: out, workers: map[string]worker{}}
	defer d.close()

	for _, step := range []struct {
		title string
		take  func(name string) error
		names []string
	}{
		{"three workers start", d.start, []string{"ant", "bee", "cat"}},
		{"ant is killed", d.kill, []string{"ant"}},
		{"dog starts", d.start, []string{"dog"}},
		{"bee leaves", d.dismiss, []string{"bee"}},
	} {
		began := time.Now()
		for _, name := range step.names {
			if err := step.take(name); err != nil {
				return fmt.Errorf("%s: %w", step.title, err)
			}
		}
		if err := d.awaitWorkers(); err != nil {
			return fmt.Errorf("%s: %w", step.title, err)
		}
		fmt.Fprintf(out, "%s; after %.1f s:\n", step.title, time.Since(began).Seconds())
		d.show()
	}
	runs, err := db.ledger.audit()
	if err == nil {
		fmt.Fprintf(out, "%d runs of %d jobs: none missed, none repeated\n", runs, len(jobs))
	}
	return err
}

type demo struct {
	db      *database
	out     io.Writer
	workers map[string]worker
}

// A worker leaves when its input is closed, so it never outlives this process.
type worker struct {
	*exec.Cmd
	input io.Closer
}

func (d *demo) start(name string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), nameVariable+"="+name, databaseVariable+"="+d.db.Addr().String()), os.Stderr
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	d.workers[name] = worker{cmd, input}
	return nil
}

func (d *demo) kill(name string) error {
	w := d.workers[name]
	delete(d.workers, name)
	if err := w.Process.Kill(); err != nil {
		return err
	}
	_ = w.Wait() // says that it was killed
	return nil
}

func (d *demo) dismiss(name string) error {
	w := d.workers[name]
	delete(d.workers, name)
	if err := w.input.Close(); err != nil {
		return err
	}
	return w.Wait()
}

// awaitWorkers waits until the slots are shared evenly, and every job has run since.
func (d *demo) awaitWorkers() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var even time.Time
	for ; ; time.Sleep(10 * time.Millisecond) {
		status, err := ownership.ReadStatus(ctx, d.db.store)
		switch {
		case err != nil:
			return err
		case len(status.Members) != len(d.workers) || status.Moving > 0 ||
			slices.ContainsFunc(status.Members, func(m ownership.MemberStatus) bool { return m.Slots != slots/len(d.workers) }):
			even = time.Time{}
		case even.IsZero():
			even = time.Now()
		case d.db.ledger.allRanAfter(even):
			return nil
		}
	}
}

func (d *demo) show() {
	byWorker := d.db.ledger.lastWorkers()
	for _, name := range slices.Sorted(maps.Keys(d.workers)) {
		fmt.Fprintf(d.out, "  %s runs %v\n", name, byWorker[name])
	}
}

func (d *demo) close() {
	for name := range d.workers {
		_ = d.kill(name) // the demonstration is over
	}
	_ = d.db.Close()
}
