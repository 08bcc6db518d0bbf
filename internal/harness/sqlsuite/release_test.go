package sqlsuite

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/shardsql"
)

var (
	firstRelease  = &release{commit: "e6cfbaa", module: "adapters/postgres"}
	secondRelease = &release{commit: "8da0806", module: "internal/harness/livetest"}
)

// A release has a program in testdata, which is built with its own code from the repository's history.
type release struct {
	commit string
	module string // one of the release's, that requires all that the program imports

	building sync.Once
	folder   string
	err      error
}

func (r *release) program(tb testing.TB) string {
	tb.Helper()
	r.building.Do(func() { r.err = r.build() })
	require.NoError(tb, r.err)
	return filepath.Join(r.folder, "program")
}

func (r *release) build() (err error) {
	if r.folder, err = os.MkdirTemp("", "release"); err != nil {
		return err
	}
	archive, source := filepath.Join(r.folder, "source.tar"), must(filepath.Abs(filepath.Join("testdata", r.commit, "main.go")))
	for _, command := range [][]string{
		{"git", "-C", "../../..", "archive", "--output", archive, r.commit},
		{"tar", "-xf", archive, "-C", r.folder},
		{"go", "build", "-C", filepath.Join(r.folder, r.module), "-o", filepath.Join(r.folder, "program"), source},
	} {
		cmd := exec.Command(command[0], command[1:]...)
		cmd.Env = append(os.Environ(), "GOWORK=off")
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", command, err, output)
		}
	}
	return nil
}

func (r *release) remove() { _ = os.RemoveAll(r.folder) }

// releasedShop returns a cluster on which the second release has run the commands, and
// the number of requests that it made. Node a keeps the topology.
func (h host) releasedShop(commands ...string) (c *cluster, added int) {
	h.Helper()
	c = h.join(h.create(shop, shopRows), h.create())
	added = c.startRelease(commands...).stop()
	topo := must(h.openTopology(c.on("a").url(), shardsql.TopologyConfig{}))
	h.Cleanup(func() { require.NoError(h, topo.Close()) })
	return c.keptIn(topo), added
}

// An instance is a process of the second release.
type instance struct {
	host
	cmd    *exec.Cmd
	input  io.Closer
	errors bytes.Buffer
	added  atomic.Int64
	ended  chan struct{}
}

func (c *cluster) startRelease(commands ...string) *instance {
	c.Helper()
	p := &instance{host: c.host, ended: make(chan struct{})}
	p.cmd = exec.CommandContext(c.Context(), secondRelease.program(c), append([]string{c.driver, c.on("a").addr(), c.on("b").addr()}, commands...)...)
	p.cmd.Stderr, p.input = &p.errors, must(p.cmd.StdinPipe())
	output := bufio.NewScanner(must(p.cmd.StdoutPipe()))
	require.NoError(c, p.cmd.Start())
	go func() {
		defer close(p.ended)
		for output.Scan() {
			p.added.Add(1)
		}
	}()
	return p
}

// awaitRound returns once each tenant has had another request.
func (p *instance) awaitRound() {
	p.Helper()
	for goal, limit := p.added.Load()+int64(len(tenants))+1, time.After(patience); p.added.Load() < goal; {
		select {
		case <-p.ended:
			p.stop()
		case <-limit:
			p.Fatal("the release's requests are held up")
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// stop requires that no request has failed, and returns their number.
func (p *instance) stop() (added int) {
	p.Helper()
	closing := p.input.Close()
	<-p.ended
	require.NoError(p, errors.Join(closing, p.cmd.Wait()), "the release says: %s", &p.errors)
	return int(p.added.Load())
}
