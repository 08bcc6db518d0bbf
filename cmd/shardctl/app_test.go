package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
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
	return &shell{t: t, env: map[string]string{"SHARDCTL_TOPOLOGY": filepath.Join(t.TempDir(), "topology.json"), "SHARDCTL_DSN": "redis://sharding:secret@{addr}"}}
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
	s, addr := newShell(t), testserver.Redis(t, testserver.RedisOneWriter...).Addr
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
	s, addr := newShell(t), testserver.Redis(t, testserver.RedisOneWriter...).Addr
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

func TestNoMistakeShowsOrSavesAPassword(t *testing.T) {
	s := newShell(t)
	t.Chdir(t.TempDir())
	for _, mistake := range []string{
		"app:hunter2@db1/catalog", "app:hunter2@db1:5432", "app:hunter2@/catalog", "password=hunter2", "password = hunter2", "host=db1 PASSWORD = 'x hunter2'",
	} {
		require.NoError(t, os.WriteFile("nodes.txt", []byte(mistake), 0o600))
		for _, args := range [][]string{
			{"status", "--topology", mistake}, {"locate", "k", "--topology", mistake}, {"status", "--dsn", mistake}, {"locate", "k", "--layout", mistake},
			{"init", mistake}, {"init", "a=" + mistake}, {"init", "--nodes", "nodes.txt"}, {mistake},
		} {
			assert.NotZero(t, s.runIn(t.Context(), append(args, "--json")...), args)
			assert.NotContains(t, s.printed, "hunter2", args)
		}
	}
	assert.NoFileExists(t, s.env["SHARDCTL_TOPOLOGY"])

	layout, err := sharding.NewSlots([]sharding.Node{{ID: "a", Addr: "app:hunter2@db1"}})
	require.NoError(t, err)
	assert.Contains(t, s.run(0, "locate", "k", "--layout", s.save(layout)), "app:xxxxx@db1")
}

func TestAScriptsPasswordsAreNotShown(t *testing.T) {
	for _, sql := range []string{
		"CREATE ROLE r PASSWORD 'it''s hunter2';", "ALTER ROLE r PASSWORD E'\\'hunter2'", "ALTER ROLE r PASSWORD /* new */\n$x$hunter2$x$",
		`CREATE USER u IDENTIFIED BY "hunter2"`, "SET PASSWORD FOR 'u'@'%' = PASSWORD('hunter2')", "CHANGE MASTER TO MASTER_PASSWORD='hunter2'",
		"ALTER USER u IDENTIFIED WITH caching_sha2_password BY 'new' REPLACE 'hunter2'", "SELECT dblink_connect('host=db1 password=hunter2')",
		"CREATE SUBSCRIPTION s CONNECTION 'postgres://app:hunter2@db1' PUBLICATION p", "CREATE USER MAPPING FOR u SERVER s OPTIONS (password 'hunter2')",
	} {
		assert.Contains(t, excerpt(sql), strings.Fields(sql)[0])
		assert.NotContains(t, excerpt(sql), "hunter2")
		failure := withoutPasswords(errors.New("syntax error near: "+sql), sql)
		assert.ErrorContains(t, failure, "syntax error")
		assert.NotContains(t, failure.Error(), "hunter2")
	}
	const harmless = "ALTER TABLE users ADD password text;"
	assert.Equal(t, harmless, excerpt(harmless))
}

func TestNodeListsAsPeopleSaveThem(t *testing.T) {
	s, path := newShell(t), filepath.Join(t.TempDir(), "nodes.txt")
	remod := func(saved string, members ...string) string {
		layout, err := sharding.NewSlots(sharding.Nodes(members...), sharding.WithSlotCount(6))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
		return s.run(0, "remod", "--nodes", path, "--layout", s.save(layout))
	}
	clean := remod("a\nb\nc\n", "a", "b")
	require.Contains(t, clean, "0 is a, 1 is b, 2 is c")
	for _, saved := range []string{
		"node\na\nb\nc", "\ufeffNode ID\r\na\r\nb\r\n\r\nc\r\n", "ID=ADDR\na\nb\nc", "# fleet\ra\nb\rc\r\n", "a\rb\rc\r",
		"\xff\xfea\x00\r\x00\n\x00b\x00\n\x00c\x00", "\xfe\xff\x00a\x00\n\x00b\x00\n\x00c",
	} {
		assert.Equal(t, clean, remod(saved, "a", "b"), "%q", saved)
	}
	assert.Contains(t, remod("node\nb\n", "node", "b"), "0 is node, 1 is b", "a member's ID is no header")
}

func TestAMissingLayoutIsExplained(t *testing.T) {
	assert.Regexp(t, `nope.json: .*\nCheck the file's name.\n$`, newShell(t).run(exitFailed, "locate", "42", "--layout", "nope.json"))
}

func TestTwoStepsSaveMoves(t *testing.T) {
	via, moves := intermediateSize(101, 1000)
	assert.Equal(t, [2]int{100, 101*100 + 1000}, [2]int{via, moves})
	via, _ = intermediateSize(101, 997)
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
		"\xff\xfeS\x00":       "S",
		"SELECT 'a\r\nb'":     "SELECT 'a\r\nb'",
		"S\x00E\x00":          "not UTF-8",
		"SELECT 'caf\xe9'":    "not UTF-8",
		"\ufeff \n":           "is empty",
		"-- note\rSELECT 1\r": "carriage returns",
	} {
		path := filepath.Join(t.TempDir(), "change.sql")
		require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
		text, err := readSQL(path)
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
	s, healthy, hung := newShell(t), testserver.Redis(t, append([]string{"--databases", "99"}, testserver.RedisOneWriter...)...), testserver.Redis(t, testserver.RedisOneWriter...)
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
