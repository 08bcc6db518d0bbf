package otel_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/ownership"
)

// Each fault is brought about, and Prometheus's own engine says which alerts the
// exporter's output fires.
var faults = []struct {
	name   string
	cause  func(*testing.T, *cluster)
	alerts []string
}{
	{"a healthy move and group", func(t *testing.T, c *cluster) {
		require.NoError(t, c.mover.Run(t.Context(), c.drain))
		c.await("sharding_node_slots", `sharding_node="b"`, 8)
		c.join(nil)
		c.await("sharding_member_slots", "", 4)
		c.await("sharding_group_slots", "", 0)
		c.await("sharding_group_members", `sharding_state="active"`, 1)
		c.await("sharding_member_slot_duration_seconds_count", `sharding_kind="opened"`, 4)
	}, nil},
	{"a plan is under way", func(t *testing.T, c *cluster) {
		slow, err := migrate.NewMover(c.topo, c.open, migrate.Config{RowsPerSecond: 0.1})
		require.NoError(t, err)
		c.background(func(ctx context.Context) error {
			assert.ErrorIs(t, slow.Run(ctx, c.drain), context.Canceled)
			return nil
		})
		c.await("sharding_plan_unfinished", "", 1)
		c.await("sharding_plan_progress_ratio", "", 0)
	}, nil},
	{"a node is down", func(t *testing.T, c *cluster) {
		c.a.down.Store(true)
		require.ErrorIs(t, c.put(t.Context(), "k"), migrate.ErrUnreachable)
		c.await("sharding_node_up", "", 0)
	}, []string{"ShardingCallsUnavailable", "ShardingNodeDown"}},
	{"a disk is emptied", func(_ *testing.T, c *cluster) {
		c.a.emptied.Store(true)
		c.await("sharding_cluster_problems", `sharding_kind="emptied"`, 1)
	}, []string{"ShardingDataAtRisk"}},
	{"a mover dies in a freeze", func(t *testing.T, c *cluster) {
		c.strand()
		require.Eventually(t, func() bool { return c.scrape().sum("sharding_cluster_freeze_age_seconds", "") > 5 }, patience, 10*tick)
	}, []string{"ShardingMoverDead", "ShardingPlanUnfinished", "ShardingSlotsFrozen"}},
	{"the topology is out of reach", func(_ *testing.T, c *cluster) {
		c.topo.cut.Store(true)
		c.TopologyError(errors.New("cut off"))
		c.await("sharding_cluster_up", "", 0)
	}, []string{"ShardingFollowerFailing", "ShardingStatusUnknown"}},
	{"slots fail to open", func(_ *testing.T, c *cluster) {
		c.join(errors.New("no state"))
		c.await("sharding_group_slots", `sharding_state="failing"`, 4)
	}, []string{"ShardingSlotsUnserved"}},
	{"a grant runs out", func(_ *testing.T, c *cluster) {
		c.Member(ownership.Event{Kind: ownership.EventClosed, Err: ownership.ErrLost})
	}, []string{"ShardingGrantLost"}},
}

func (r *rig) join(opening error) {
	store := ownership.NewMemory()
	member, err := ownership.Join(r.t.Context(), store, ownership.Config[int]{
		Self: sharding.Node{ID: "m"}, Slots: 4, TTL: 4 * time.Second, OnEvent: r.Member,
		Open: func(context.Context, ownership.Grant) (int, error) { return 0, opening },
	})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, member.Leave(context.Background())) })
	r.background(func(ctx context.Context) error { return r.WatchMember(ctx, member) })
	r.background(func(ctx context.Context) error { return r.WatchGroup(ctx, store, tick) })
}

func TestEachFaultFiresItsAlertsAndNoOthers(t *testing.T) {
	promtool := testserver.Promtool(t)
	for _, fault := range faults {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			c.watch()
			before := c.scrape()
			fault.cause(t, c)
			out, err := exec.Command(promtool, "test", "rules", ruleTest(t, before, c.scrape(), fault.alerts)).CombinedOutput()
			assert.NoError(t, err, "%s", out)
		})
	}
}

func TestEveryAlertIsTriedAndDocumented(t *testing.T) {
	rules, err := os.ReadFile("alerts.yml")
	require.NoError(t, err)
	manual, err := os.ReadFile("../../docs/monitoring.md")
	require.NoError(t, err)
	var tried, named []string
	for _, fault := range faults {
		tried = append(tried, fault.alerts...)
	}
	for _, match := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(string(rules), -1) {
		named = append(named, match[1])
		assert.Contains(t, string(manual), match[1])
	}
	slices.Sort(tried)
	assert.ElementsMatch(t, named, slices.Compact(tried))
}

// ruleTest writes a file for promtool, in which the change between two scrapes
// goes on for ten minutes: gauges stay, and counters rise as much in each minute.
func ruleTest(t *testing.T, before, after scrape, alerts []string) string {
	type object = map[string]any
	counter := regexp.MustCompile(`^\w+_(total|count|sum|bucket)\{`)
	var input, firing []object
	for series, value := range after {
		var rise float64
		if counter.MatchString(series) {
			rise = value - before[series]
		}
		input = append(input, object{"series": series, "values": fmt.Sprintf("%f+%fx10", value, rise)})
	}
	for _, alert := range alerts {
		firing = append(firing, object{"labels": fmt.Sprintf("{alertname=%q}", alert), "value": 1})
	}
	rules, err := filepath.Abs("alerts.yml")
	require.NoError(t, err)
	text, err := yaml.Marshal(object{"rule_files": []string{rules}, "tests": []object{{
		"interval": "1m", "input_series": input,
		"promql_expr_test": []object{{"expr": `group by (alertname) (ALERTS{alertstate="firing"})`, "eval_time": "10m", "exp_samples": firing}},
	}}})
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "test.yml")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}
