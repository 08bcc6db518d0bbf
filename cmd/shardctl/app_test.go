package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
)

// A shell runs commands in this process.
type shell struct {
	t       testing.TB
	env     map[string]string
	typed   string // if not empty, there is a terminal
	printed string
}

func newShell(t testing.TB) *shell {
	return &shell{t: t, env: map[string]string{"SHARDCTL_TOPOLOGY": filepath.Join(t.TempDir(), "topology.json"), "SHARDCTL_DSN": "redis://{addr}"}}
}

func (s *shell) runIn(ctx context.Context, args ...string) int {
	var stdout, stderr bytes.Buffer
	a := &app{in: strings.NewReader(s.typed), stdout: &stdout, stderr: &stderr, getenv: func(name string) string { return s.env[name] }}
	if s.typed != "" {
		a.interactive, a.columns = true, 100
	}
	code := a.run(ctx, append(patiently(args), "--skip-durability-check"))
	s.printed = stdout.String() + stderr.String()
	return code
}

func (s *shell) run(code int, args ...string) string {
	s.t.Helper()
	got := s.runIn(s.t.Context(), args...)
	require.Equal(s.t, code, got, s.printed)
	return s.printed
}

func (s *shell) save(layout sharding.Rebalancer) string {
	data, err := json.Marshal(layout)
	require.NoError(s.t, err)
	path := filepath.Join(s.t.TempDir(), "layout.json")
	require.NoError(s.t, os.WriteFile(path, data, 0o600))
	return path
}

func TestATerminalIsAskedAndShownBars(t *testing.T) {
	t.Parallel()
	s, addr := newShell(t), testserver.Redis(t).Addr
	s.run(0, "init", "a="+addr+"/0")
	s.typed = "\n"
	assert.Contains(t, s.run(exitFailed, "add", "b="+addr+"/1"), "Go ahead? [y/N]")
	assert.NotContains(t, s.run(0, "status"), addr+"/1")

	s.typed = "Y\r\n"
	shown := s.run(0, "add", "b="+addr+"/1")
	assert.Contains(t, shown, "████████████████  ████████░░░░░░░░\n")
	assert.Regexp(t, `\r[█░]{16} \d+%, .* of 8,192 slots`, shown)

	s.typed = ""
	assert.NotRegexp(t, "[█░\r\x1b]", s.run(0, "drain", "b", "--yes"))
}

func TestTheTimeLeftGoesByRowsUntilAMoveEnds(t *testing.T) {
	d := display{expected: migrate.Share{Rows: 1000}, latest: migrate.Progress{TotalSlots: 1, Rows: 250, Bytes: 2048, Elapsed: time.Minute}}
	_, text := d.describe()
	assert.Equal(t, "25%, 0 of 1 slot, 2.0 KiB sent, 3m0s left", text)
}

func TestAnInterruptedCommandSaysSo(t *testing.T) {
	s := newShell(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Equal(t, exitInterrupted, s.runIn(ctx, "status"), s.printed)
}

func TestNamesAndKeysCannotSteerATerminal(t *testing.T) {
	t.Parallel()
	const steering = "\x1b[2J\u009b2J\r\nforged\u202e\x7f\a"
	s, addr := newShell(t), testserver.Redis(t).Addr
	layout, err := sharding.NewSlots([]sharding.Node{{ID: "a" + steering, Addr: addr + "/0"}, {ID: "b", Addr: addr + "/1"}})
	require.NoError(t, err)
	file := s.save(layout)
	for _, args := range [][]string{
		{"init", "--from-layout", file}, {"locate", steering, "k1", "k2"}, {"isolate", steering, "c=" + addr + "/2", "--dry-run"},
		{"isolate", steering, "c=" + addr + "/2", "--yes", "-v"}, {"status"}, {"drain", "c"}, {"drain", steering}, {"drain", "b", "--yes"},
		{"add", steering}, {"isolate", steering, "b", "--layout", file}, {"locate", "k", "--layout", steering}, {steering}, {"status", "--" + steering},
	} {
		for _, format := range []string{"--json=false", "--json"} {
			s.runIn(t.Context(), append([]string{format}, args...)...)
			assert.False(t, strings.ContainsFunc(s.printed, func(r rune) bool { return r != '\n' && r != '\t' && !unicode.IsPrint(r) }), "%q printed %q", args, s.printed)
			assert.NotContains(t, s.printed, "\nforged", args)
		}
	}
	var status statusJSON
	require.NoError(t, json.Unmarshal([]byte(s.run(0, "status", "--json")), &status))
	assert.Equal(t, map[string]string{steering: "c"}, status.Pins)
}

func TestPasswordsAreRedacted(t *testing.T) {
	for text, want := range map[string]string{
		"parse `postgres://app:p@ss@db1/shop`: bad":  "parse `postgres://app:xxxxx@db1/shop`: bad",
		"redis://:pw@cache:6379":                     "redis://:xxxxx@cache:6379",
		"app:pw@tcp(db1)/shop":                       "app:xxxxx@tcp(db1)/shop",
		"db1/shop?password=pw&sslmode=disable":       "db1/shop?password=xxxxx&sslmode=disable",
		"host=db1 password = 'p w' user=app":         "host=db1 password = xxxxx user=app",
		`key "user:ann@example.com" is frozen@7`:     `key "user:ann@example.com" is frozen@7`,
		"postgres://app@db1:5432/shop is not served": "postgres://app@db1:5432/shop is not served",
	} {
		assert.Equal(t, want, redact(text))
	}
	assert.Equal(t, "CREATE ROLE r PASSWORD 'xxxxx';", excerpt("CREATE ROLE r PASSWORD 'it''s';"))
}

func TestADetourSavesMoves(t *testing.T) {
	via, moves := detour(101, 1000)
	assert.Equal(t, [2]int{100, 101*100 + 1000}, [2]int{via, moves})
	via, _ = detour(101, 997)
	assert.Zero(t, via)
}

func TestTypedKeysOfRanges(t *testing.T) {
	for _, test := range []struct {
		kind        keyType
		typed, want string // "" if it is refused
	}{
		{"", "acme", "acme"}, {"", "42", ""}, {"", "2026-03-01", ""}, {"", "00000000000000000042", "00000000000000000042"},
		{"text", "42", "42"}, {"int", "42", "00000000000000000042"}, {"int", "1,000", ""}, {"int", "1e3", ""}, {"time", "01/02/2026", ""},
		{"time", "2026-03-01", "2026-03-01T00:00:00.000000Z"}, {"time", "2026-03-01T12:00:00+02:00", "2026-03-01T10:00:00.000000Z"},
	} {
		key, err := test.kind.routed(test.typed, true)
		assert.Equal(t, test.want, key, test)
		assert.Equal(t, test.want == "", err != nil, test)
	}
}

func TestSQLFilesAsEditorsSaveThem(t *testing.T) {
	for saved, want := range map[string]string{
		"\ufeffSELECT 1;\r\n": "SELECT 1;\r\n",
		"\xff\xfeS\x00":       "not UTF-8",
		"S\x00E\x00":          "not UTF-8",
		"SELECT 'caf\xe9'":    "not UTF-8",
		"\ufeff \n":           "is empty",
		"-- note\rSELECT 1\r": "carriage returns",
	} {
		path := filepath.Join(t.TempDir(), "change.sql")
		require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
		text, err := readText(path)
		if err != nil {
			assert.ErrorContains(t, err, want)
		} else {
			assert.Equal(t, want, text)
		}
	}
}

func TestTheReferenceHasEveryCommandAndFlag(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/shardctl.md")
	require.NoError(t, err)
	for _, cmd := range new(app).commands().Commands() {
		assert.Contains(t, string(page), "| `"+cmd.Name())
		for _, flag := range regexp.MustCompile(`--[a-z-]+`).FindAllString(cmd.Flags().FlagUsages()+cmd.InheritedFlags().FlagUsages(), -1) {
			assert.True(t, bytes.Contains(page, []byte(flag)), flag)
		}
	}
}

// hundredNodes makes a cluster of which one node hangs, and returns a way to list those that status calls down.
func hundredNodes(t testing.TB, slots string) (down func() []string) {
	s, healthy, hung := newShell(t), testserver.Redis(t, "--databases", "99"), testserver.Redis(t)
	args := []string{"init", "--slots", slots, "hung=" + hung.Addr}
	for i := range 99 {
		args = append(args, fmt.Sprintf("n%d=%s/%d", i, healthy.Addr, i))
	}
	s.run(0, args...)
	hung.Pause()
	return func() (ids []string) {
		var status statusJSON
		require.NoError(t, json.NewDecoder(strings.NewReader(s.run(exitProblems, "status", "--json"))).Decode(&status))
		require.Len(t, status.Nodes, 100)
		for _, node := range status.Nodes {
			if !node.Reachable {
				ids = append(ids, node.ID)
			}
		}
		require.Len(t, status.Problems, len(ids))
		return ids
	}
}

func TestStatusOf100NodesNamesTheOneThatHangs(t *testing.T) {
	down := hundredNodes(t, "200")
	ids := down()
	for deadline := time.Now().Add(time.Minute); len(ids) > 1 && time.Now().Before(deadline); { // on a starved machine, others miss their two seconds too
		ids = down()
	}
	assert.Equal(t, []string{"hung"}, ids)
}

func BenchmarkStatusOf100NodesWithOneHung(b *testing.B) {
	down := hundredNodes(b, "16384")
	for b.Loop() {
		require.Equal(b, []string{"hung"}, down())
	}
}
