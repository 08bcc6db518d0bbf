package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/testserver"
)

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestEtcdAndRedisOverTLS(t *testing.T) {
	t.Parallel()
	cert, key := testserver.SelfSigned(t)
	etcd := testserver.Etcd(t, "--cert-file", cert, "--key-file", key, "--trusted-ca-file", cert, "--client-cert-auth")
	redis := testserver.Redis(t, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert)
	files := fmt.Sprintf("?cacert=%s&cert=%[1]s&certkey=%s", cert, key)
	s := newShell(t)
	s.env["SHARDCTL_TOPOLOGY"], s.env["SHARDCTL_DSN"] = "etcds://"+etcd.Addr+"/shop"+files, "rediss://{addr}"+files
	s.run(0, "init", "a="+redis.Addr+"/0")
	assert.Contains(t, s.run(exitProblems, "add", "b="+redis.Addr+"/1", "--yes"), "ACL SETUSER default off")
	s.run(0, "add", "b="+redis.Addr+"/1", "--yes", "--skip-acl-check")
	s.run(0, "verify", "--skip-acl-check")

	assert.Contains(t, s.run(exitProblems, "status", "--dsn", "rediss://{addr}"), "unknown authority")
	assert.Contains(t, s.run(exitUsage, "status", "--topology", "etcds://"+etcd.Addr+"/shop?cacert="+key), "no PEM certificate")
	assert.Contains(t, s.run(exitFailed, "status", "--topology", "etcds://"+etcd.Addr+"/shop"), "unknown authority")
}

func TestNodeFilesAsEditorsSaveThem(t *testing.T) {
	_, nodes, err := readNodes(writeFile(t, "\ufeff# fleet\r\n s0=db1/s0 \r\n\r\ns1"))
	require.NoError(t, err)
	assert.Equal(t, []string{"s0=db1/s0", "s1"}, nodes)
	for _, line := range []string{`"s1=db1/s1"`, "s1=db1/s1;", "s1,db1/s1", "s1=db1/s1,old", "s1\tdb1/s1", "s1=db1/s1 # old", "s1=db1/s1 s2=db1/s2"} {
		_, _, err := readNodes(writeFile(t, "s0=db1/s0\n"+line))
		assert.ErrorContains(t, err, "line 2", line)
	}
}

func TestEveryCommandRunsOnMariaDB(t *testing.T) {
	scripts, _ := filepath.Glob("testdata/sql/*.txtar")
	var earnest strings.Builder
	for _, path := range scripts {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		for line := range strings.Lines(string(text)) {
			if !strings.Contains(line, "--dry-run") {
				earnest.WriteString(strings.TrimPrefix(line, "exec "))
			}
		}
	}
	for _, cmd := range new(app).commands().Commands() {
		assert.True(t, regexp.MustCompile(`(?m)^shardctl `+cmd.Name()+`\b`).MatchString(earnest.String()), cmd.Name())
	}
}
