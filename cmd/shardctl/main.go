// Command shardctl operates a sharded cluster from a shell. It is flags and
// printing: all that it does is a call of package migrate, ownership or an adapter.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"github.com/sharding/sharding/internal/secret"
)

// The exit codes are stable.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitProblems    = 3
	exitInterrupted = 130
)

func main() {
	ctx, cancel := context.WithCancel(context.Background())
	go cancelOnSignal(cancel)
	a := &app{in: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, getenv: os.Getenv}
	a.interactive = term.IsTerminal(int(os.Stdin.Fd()))
	if width, _, err := term.GetSize(int(os.Stdout.Fd())); err == nil && os.Getenv("TERM") != "dumb" {
		a.columns = max(width, 40)
	}
	os.Exit(a.run(ctx, os.Args[1:]))
}

// cancelOnSignal lets a mover thaw its slots before it goes, even if its terminal has closed.
func cancelOnSignal(cancel func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	<-signals
	signal.Reset(os.Interrupt, syscall.SIGTERM)
	cancel()
}

// run returns the exit code.
func (a *app) run(ctx context.Context, args []string) int {
	root := a.commands()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	a.close()

	next, code := advice(err), exitFailed
	switch {
	case err == nil:
		code = 0
	case ctx.Err() != nil:
		code = exitInterrupted
	case !a.started || errors.As(err, new(usageError)):
		next, code = fmt.Sprintf("See %s --help.", cmd.CommandPath()), exitUsage
	case errors.Is(err, errProblems):
		code = exitProblems
	}
	if err != nil {
		fmt.Fprintf(a.stderr, "shardctl: %s\n%s\n", indented(printable(explain(err))), printable(secret.Redact(next)))
	}
	if a.json && (a.result != nil || err != nil) {
		if err := a.writeJSON(a.result, err, next); err != nil {
			fmt.Fprintln(a.stderr, "shardctl:", err)
			return exitFailed
		}
	}
	return code
}
