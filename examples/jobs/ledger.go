package main

import (
	"fmt"
	"sync"
	"time"

	"github.com/sharding/sharding/ownership"
)

// A Run is the work that a job did for one time that it was due.
type Run struct {
	Job    string
	Due    time.Time
	Worker string
	Grant  ownership.Grant
}

// A ledger is the application's table. It refuses an old token, as CheckToken does
// in SQL, and takes anything else: it would not stop one owner from repeating a run.
type ledger struct {
	began time.Time

	mu     sync.Mutex
	tokens [slots]uint64
	runs   map[string][]Run // by job
}

func (l *ledger) checkToken(g ownership.Grant) error {
	if g.Token < l.tokens[g.Slot] {
		return ownership.ErrStaleToken
	}
	l.tokens[g.Slot] = g.Token
	return nil
}

func (l *ledger) dueAt(run int) time.Time { return l.began.Add(time.Duration(run) * period) }

// Schedule shuts out a slot's earlier owners, and then reads its state.
func (l *ledger) Schedule(g ownership.Grant, due *map[string]time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.checkToken(g); err != nil {
		return err
	}
	for _, job := range jobs {
		if ownership.Slot(job, slots) == g.Slot {
			(*due)[job] = l.dueAt(len(l.runs[job]))
		}
	}
	return nil
}

// Record stores a run.
func (l *ledger) Record(run Run, _ *struct{}) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.checkToken(run.Grant); err != nil {
		return err
	}
	l.runs[run.Job] = append(l.runs[run.Job], run)
	return nil
}

func (l *ledger) allRanAfter(t time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, job := range jobs {
		if !l.dueAt(len(l.runs[job]) - 1).After(t) {
			return false
		}
	}
	return true
}

// lastWorkers returns the jobs that each worker was the last to run.
func (l *ledger) lastWorkers() map[string][]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	byWorker := map[string][]string{}
	for _, job := range jobs {
		last := l.runs[job][len(l.runs[job])-1]
		byWorker[last.Worker] = append(byWorker[last.Worker], job)
	}
	return byWorker
}

func (l *ledger) audit() (count int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for job, runs := range l.runs {
		for i, run := range runs {
			if !run.Due.Equal(l.dueAt(i)) {
				return 0, fmt.Errorf("run %d of %s, by %s, was missed or repeated", i, job, run.Worker)
			}
		}
		count += len(runs)
	}
	return count, nil
}
