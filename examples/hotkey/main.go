// Hotkey counts likes while one account draws two in five of them. It prints
// the load on each node before and after that account's counter is split, and
// checks that no like is lost through split, cool and retire.
// Time is simulated, so minutes of traffic take a moment.
//
// It then has a fleet of three instances spread the reads of her profile.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sharding/sharding"
)

const (
	celebrity      = "{ada}:likes"
	likesPerSecond = 5000
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
	if err := runFleet(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	s, err := newSite()
	if err != nil {
		return err
	}
	if err := s.serve(ctx, 2, 0.4); err != nil {
		return err
	}
	if err := s.report(out, "Before the split"); err != nil {
		return err
	}
	s.store.printLoad(out)

	if err := s.serve(ctx, 10, 0.4); err != nil {
		return err
	}
	clear(s.store.load)
	if err := s.serve(ctx, 2, 0.4); err != nil {
		return err
	}
	if err := s.report(out, "After the split"); err != nil {
		return err
	}
	s.store.printLoad(out)

	stale := s.salts
	if err := s.serve(ctx, 40, 0); err != nil {
		return err
	}
	// An instance that has not yet heard of the cooling still writes to a salt.
	s.like(stale, celebrity)
	if err := s.report(out, "Cooled"); err != nil {
		return err
	}

	if err := s.retireCooled(ctx); err != nil {
		return err
	}
	return s.report(out, "Retired")
}

// A site takes likes, and keeps its own tally to check the store against.
type site struct {
	store      *store
	detector   *sharding.Detector
	controller *sharding.SaltController
	salts      *sharding.Salts
	now        time.Time
	random     *rand.Rand
	tally      int // likes sent to the celebrity
}

func newSite() (*site, error) {
	layout, err := sharding.NewSlots(sharding.Nodes("n1", "n2", "n3", "n4", "n5", "n6", "n7", "n8"))
	if err != nil {
		return nil, err
	}
	s := &site{store: newStore(layout), salts: sharding.NewSalts(), random: rand.New(rand.NewPCG(1, 2))}
	clock := func() time.Time { return s.now }
	if s.detector, err = sharding.NewDetector(sharding.DetectorConfig{Now: clock}); err != nil {
		return nil, err
	}
	s.controller, err = sharding.NewSaltController(sharding.SaltControllerConfig{
		SplitRate: 400,
		Settle:    5 * time.Second,
		CoolDown:  20 * time.Second,
		Now:       clock,
	}, s.store.saveSalts)
	return s, err
}

// serve takes likes for some seconds, a share of them for the celebrity.
func (s *site) serve(ctx context.Context, seconds int, share float64) (err error) {
	for range seconds {
		for range likesPerSecond {
			key := celebrity
			if s.random.Float64() >= share {
				key = "{user" + strconv.Itoa(s.random.IntN(10_000)) + "}:likes"
			}
			s.like(s.salts, key)
			s.now = s.now.Add(time.Second / likesPerSecond)
		}
		if s.salts, err = s.controller.Step(ctx, s.salts, s.store.layout, s.detector.Report()); err != nil {
			return err
		}
	}
	return nil
}

func (s *site) like(salts *sharding.Salts, key string) {
	s.detector.Observe(key)
	s.store.add(salts.WriteKey(key), 1)
	if key == celebrity {
		s.tally++
	}
}

// retireCooled must wait until every writer has seen the keys cooled.
func (s *site) retireCooled(ctx context.Context) error {
	for key := range s.salts.Cooled() {
		for _, salted := range s.salts.AppendReadKeys(nil, key)[1:] {
			s.store.move(salted, key)
		}
		retired, err := s.salts.Retire(key)
		if err != nil {
			return err
		}
		if err := s.store.saveSalts(ctx, s.salts, retired); err != nil {
			return err
		}
		s.salts = retired
	}
	return nil
}

// report reads the celebrity's counter as a process just started would: with
// the saved table.
func (s *site) report(out io.Writer, stage string) error {
	var salts sharding.Salts
	if err := json.Unmarshal(s.store.salts, &salts); err != nil {
		return err
	}
	total, keys := 0, salts.AppendReadKeys(nil, celebrity)
	for _, stored := range keys {
		total += s.store.get(stored)
	}
	if total != s.tally {
		return fmt.Errorf("%s: read %d likes, but %d were sent", strings.ToLower(stage), total, s.tally)
	}
	fmt.Fprintf(out, "%s: %d likes, exact (keys written: %d, read: %d)\n", stage, total, max(1, salts.Ways(celebrity)), len(keys))
	return nil
}
