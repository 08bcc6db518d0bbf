package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/internal/secret"
	"github.com/sharding/sharding/migrate"
)

type statusJSON struct {
	Version    uint64            `json:"version"`
	Format     int               `json:"format"`
	Nodes      []nodeJSON        `json:"nodes"`
	Pins       map[string]string `json:"pins"`
	Ranges     []rangeJSON       `json:"ranges"`
	Moves      []movingJSON      `json:"moves"`
	Mover      *moverJSON        `json:"mover"`
	Unfinished bool              `json:"unfinished"`
	Problems   []problemJSON     `json:"problems"`
}

type nodeJSON struct {
	ID        string `json:"id"`
	Addr      string `json:"addr"`
	Reachable bool   `json:"reachable"`
	Measured  bool   `json:"measured"`
	migrate.Share
}

type rangeJSON struct {
	Start string `json:"start"`
	Node  string `json:"node"`
}

type movingJSON struct {
	Epoch uint64 `json:"epoch"`
	migrate.Transfer
	Phase  string       `json:"phase"`
	Step   migrate.Step `json:"step"`
	Lag    float64      `json:"lag_seconds"`
	Frozen float64      `json:"frozen_seconds"`
}

type moverJSON struct {
	Host       string    `json:"host"`
	PID        int       `json:"pid"`
	Alive      bool      `json:"alive"`
	LastSeen   time.Time `json:"last_seen"`
	Slots      int       `json:"slots"`
	TotalSlots int       `json:"total_slots"`
	Remaining  float64   `json:"remaining_seconds"`
}

func (a *app) statusCommand() *cobra.Command {
	var watch bool
	var interval time.Duration
	cmd := command("status", `Show the nodes, the moves under way, and what needs a person

It exits with 0 only if nothing does: the nodes answer, and agree on schema, guards and
reference rows, and no plan or migration is half done.`, cobra.NoArgs, a.onCluster(func(ctx context.Context, c *cluster, _ []string) error {
		if watch {
			return a.watch(ctx, c, interval)
		}
		status, err := c.Status(ctx)
		if err != nil {
			return err
		}
		return a.showStatus(status, c.doc.Layout)
	}))
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "show it again and again, until Ctrl-C")
	cmd.Flags().DurationVar(&interval, "interval", 2*time.Second, "the pause between two showings")
	return cmd
}

// watch outlasts a topology that fails, since that is when someone is watching.
func (a *app) watch(ctx context.Context, c *cluster, interval time.Duration) error {
	if interval <= 0 {
		return usagef("--interval must be positive")
	}
	for {
		var status migrate.Status
		doc, err := load(ctx, c.topology)
		if err == nil {
			status, err = c.Status(ctx)
		}
		if ctx.Err() != nil {
			return nil
		}
		if a.columns > 0 {
			fmt.Fprint(a.text(), "\x1b[H\x1b[2J")
		}
		if a.say("%s", time.Now().Format(time.DateTime)); err == nil {
			err = a.showStatus(status, doc.Layout)
		} else {
			a.say("%s\n%s", explain(err), advice(err))
		}
		if a.say(""); a.json {
			if err := a.writeJSON(a.result, err, advice(err)); err != nil {
				return err
			}
		}
		a.result = nil
		_ = retry.Sleep(ctx, interval) // the next round sees that ctx has ended
	}
}

// unfinished is shardctl's own kind of problem, since a program may pause a plan on purpose.
const unfinished migrate.ProblemKind = "unfinished"

func (a *app) showStatus(s migrate.Status, layout sharding.Rebalancer) (err error) {
	result := &statusJSON{Version: s.Version, Format: s.Format, Unfinished: s.Unfinished}
	a.result = result
	result.Nodes = a.showNodes(s.Nodes)
	result.Pins, result.Ranges = a.showPinsAndRanges(layout)
	result.Moves = a.showMoves(s.Moves)
	a.say("\nThe topology is at version %d, in format %d.", s.Version, s.Format)
	a.showRule("is", layout)
	if m := s.Mover; m != nil {
		result.Mover = &moverJSON{m.Host, m.PID, m.Alive, m.LastSeen, m.Progress.Slots, m.Progress.TotalSlots, m.Progress.Remaining.Seconds()}
		a.showMover(m)
	}
	if s.Unfinished && (s.Mover == nil || !s.Mover.Alive) && !slices.ContainsFunc(s.Problems, func(p migrate.Problem) bool { return p.Kind == migrate.KindStuck }) {
		s.Problems = append(s.Problems, migrate.Problem{
			Kind: unfinished, Detail: "the last plan has more to do, and no mover",
			Cure: "run shardctl resume, shardctl rollback, or shardctl abort --forget to keep things as they are",
		})
	}
	if result.Problems, err = a.showProblems(s.Problems); err == nil {
		a.say("Nothing needs a person.")
	}
	return err
}

func (a *app) showNodes(nodes []migrate.NodeStatus) (list []nodeJSON) {
	slices.SortFunc(nodes, func(a, b migrate.NodeStatus) int { return compareIDs(a.ID, b.ID) })
	var most int64
	for _, n := range nodes {
		most = max(most, n.Bytes)
	}
	var rows [][]string
	for _, n := range nodes {
		list = append(list, nodeJSON{n.ID, secret.RedactAddress(n.Addr), n.Reachable, n.Measured, migrate.Share{Slots: n.Slots, Rows: n.Rows, Bytes: n.Bytes}})
		state := "up"
		if !n.Reachable {
			state = "DOWN"
		}
		rows = append(rows, []string{
			name(n.ID), address(n.Node), state, number(n.Slots), known(n.Measured, number(n.Rows)), known(n.Measured, size(n.Bytes)), a.bar(float64(n.Bytes), float64(most)),
		})
	}
	a.table("NODE\tADDRESS\tSTATE\tSLOTS\tROWS\tSIZE\t", rows)
	return list
}

func (a *app) showPinsAndRanges(layout sharding.Rebalancer) (pins map[string]string, ranges []rangeJSON) {
	pins, ranges = map[string]string{}, []rangeJSON{}
	var pinRows, rangeRows [][]string
	for key, id := range sharding.NewPinned(layout).Pins() {
		pins[key], pinRows = id, append(pinRows, []string{name(key), name(id)})
	}
	if table, ok := baseOf(layout).(*sharding.KeyRange); ok {
		for r := range table.Scan("", "") {
			ranges, rangeRows = append(ranges, rangeJSON{r.Start, r.Owner}), append(rangeRows, []string{name(r.Start), name(r.Owner)})
		}
	}
	a.longTable("\nISOLATED KEY\tNODE", pinRows)
	a.longTable("\nRANGE FROM\tNODE", rangeRows)
	return pins, ranges
}

func (a *app) showMoves(moves []migrate.MoveStatus) []movingJSON {
	list := []movingJSON{}
	var rows [][]string
	for _, m := range moves {
		list = append(list, movingJSON{
			m.Epoch, migrate.Transfer{From: m.From, To: m.To, Share: migrate.Share{Slots: m.Slots, Rows: m.Rows, Bytes: m.Bytes}},
			string(m.Phase), m.Step, m.Lag.Seconds(), m.Frozen.Seconds(),
		})
		rows = append(rows, []string{
			fmt.Sprint(m.Epoch), name(m.From), name(m.To), number(m.Slots), string(m.Phase), string(m.Step), count(m.Rows, "row"),
			m.Lag.Round(time.Millisecond).String(), m.Frozen.Round(time.Millisecond).String(),
		})
	}
	a.longTable("\nMOVE\tFROM\tTO\tSLOTS\tPHASE\tSTEP\tSENT\tLAG\tFROZEN", rows)
	return list
}

func (a *app) showMover(m *migrate.MoverStatus) {
	who := fmt.Sprintf("The mover, process %d on %s,", m.PID, name(m.Host))
	switch {
	case !m.Alive:
		a.say("%s is dead or paused. Its last sign of life was at %s.", who, m.LastSeen.Format(time.RFC3339))
	case m.Progress.TotalSlots == 0:
		a.say("%s is at work.", who)
	default:
		_, text := (&display{latest: m.Progress}).describe()
		a.say("%s is at work: %s.", who, text)
	}
}
