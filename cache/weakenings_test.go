//go:build go1.25

package cache_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A weakening takes one step out of the protocol, by an edit of its source in
// which WEAK is true while that weakening is on.
type weakening struct {
	name, scenario string
	file, old, new string
}

var weakenings = []weakening{
	{"a change completes at once", "partitions", "agent.go",
		"r.start.Sub(a.postings[0].at) >= settleTime", "(WEAK || r.start.Sub(a.postings[0].at) >= settleTime)"},
	{"a lease never ends", "partitions", "lease.go",
		"return time.Until(l.until) > 0", "return WEAK || time.Until(l.until) > 0"},
	{"one record makes a change", "partitions", "quorum.go",
		"if 2*r.count(l.Nodes, ok) <= len(l.Nodes) {", "if 2*r.count(l.Nodes, ok) <= len(l.Nodes) && !WEAK {"},
	{"one record makes a lease", "partitions", "quorum.go",
		"if 2*r.count(l.Nodes, ok) < len(l.Nodes) {", "if 2*r.count(l.Nodes, ok) < len(l.Nodes) && !WEAK {"},
	{"a write passes by a node that is down", "partitions", "write.go",
		"conn := n.writer()", "conn := n.writer(); if conn == nil && WEAK { return nil }"},
	{"a write that timed out is simply sent again", "timeouts", "write.go",
		"if !n.note(ctx, conn, err) {", "if !n.note(ctx, conn, err) { if WEAK { return errBlocked }"},
	{"a node's stamp outlives its closing", "partitions", "view.go",
		"state.Phase/phases,", "map[bool]phase{false: state.Phase / phases}[WEAK],"},
	{"a restart goes unnoticed", "crashes", "link.go",
		"run := l.record.run()", "run := l.record.run(); if WEAK { run = l.addr }"},
	{"a blank record counts", "amnesia", "quorum.go",
		"if a.leasedEra == r.plan.Era &&", "if WEAK || a.leasedEra == r.plan.Era &&"},
	{"only the newest list is written", "lists", "write.go",
		"if n == last ||", "if WEAK && l != v.written[len(v.written)-1] || n == last ||"},
	{"a list is not written until it is open", "lists", "write.go",
		"|| n.Phase.is(closed) {", "|| n.Phase.is(closed) || WEAK && l.phase == opening {"},
	{"a stamp outlives its list", "lists", "view.go",
		"ring.Locate(key) == n.id", "(WEAK || ring.Locate(key) == n.id)"},
	{"the new owner is written first", "races", "write.go",
		"for _, l := range v.written {", "for i, l := range v.written { if WEAK { l = v.written[len(v.written)-1-i] }"},
	{"a copy leaves no claim", "races", "read.go",
		"if len(stored) == claimSize ||", "if WEAK { claim = stored } else if len(stored) == claimSize ||"},
	{"a write does not look at the plan again", "stalls", "write.go",
		"now.view == l.view && now.valid()", "(WEAK || now.view == l.view && now.valid())"},
	{"a copy does not look at the plan again", "stalls", "read.go",
		"func (c *Cache) since(v *view) *view {", "func (c *Cache) since(v *view) *view { if WEAK { return v }"},
	{"an instance without From does not wait for the move to end", "from", "origin.go",
		"case v.from == closed:", "case v.from == closed, WEAK && c.cfg.From == nil:"},
}

// buildWeakened compiles this package's tests with every weakening, to be chosen by the environment.
func buildWeakened(t *testing.T) (program string) {
	sources := map[string]string{"weak.go": `package cache; import "os"; var weak = os.Getenv("WEAKENING")`}
	for _, w := range weakenings {
		if sources[w.file] == "" {
			text, err := os.ReadFile(w.file)
			require.NoError(t, err)
			sources[w.file] = string(text)
		}
		require.Equal(t, 1, strings.Count(sources[w.file], w.old), "%s must have %q once", w.file, w.old)
		sources[w.file] = strings.Replace(sources[w.file], w.old, strings.ReplaceAll(w.new, "WEAK", fmt.Sprintf("(weak == %q)", w.name)), 1)
	}
	dir, replace := t.TempDir(), map[string]string{}
	for file, text := range sources {
		replace[file] = filepath.Join(dir, file)
		require.NoError(t, os.WriteFile(replace[file], []byte(text), 0o600))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "overlay"), overlay, 0o600))
	program = filepath.Join(dir, "weakened.exe")
	output, err := exec.Command("go", "test", "-c", "-vet=off", "-overlay", filepath.Join(dir, "overlay"), "-o", program).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return program
}

func TestWeakenings(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles the package again")
	}
	program := buildWeakened(t)
	for _, w := range weakenings {
		t.Run(w.name, func(t *testing.T) {
			cmd := exec.Command(program, "-test.run", "TestSimulation/"+w.scenario, "-runs", "60")
			cmd.Env = append(os.Environ(), "WEAKENING="+w.name)
			output, _ := cmd.CombinedOutput()
			_, rest, _ := strings.Cut(string(output), "Messages:")
			t.Log(strings.TrimSpace(strings.SplitN(rest, "\n", 2)[0]))
			assert.True(t, strings.Contains(string(output), "replaced by the write"), "the simulation found no stale read:\n%.1000s", output)
		})
	}
}
