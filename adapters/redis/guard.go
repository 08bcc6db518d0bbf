package redis

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/ownership"
)

// maxArgs keeps a command below the 8,000 values that Lua can unpack.
const maxArgs = 7900

// callsPerSample is how many calls share the cost of seeing whether the load is being measured.
const callsPerSample = 4

// Do implements [migrate.Guard]. The function sends one operation: a command, a
// script or a pipeline, whose keys are all in the call's slot. It runs
// atomically with the fence's check, in the same round trip. A second operation
// could not be atomic with the first, and fails with [ErrUnsupported].
//
// An operation that cannot be guarded fails the call even if fn ignores its error.
func (s *Store) Do(_ context.Context, call migrate.Call, fn func(Tx) error) error {
	g := &guard{store: s, routed: call.Key, scope: migrate.Scope{Keyspace: call.Keyspace, Slots: []int{call.Slot}}}
	err := s.withTx(g.send, fn)
	switch {
	case g.refused != nil:
		return g.refused
	case err == nil:
		return g.rejected
	case g.sent && errors.Is(err, migrate.ErrFenced):
		// Some other call was refused. This one may have written, and must not run again.
		return errors.New("redis: after its operation was sent, the call failed: " + err.Error())
	}
	return err
}

// A guard is the state of one call to Do.
type guard struct {
	store    *Store
	routed   string
	scope    migrate.Scope
	sent     bool
	refused  error // by the server's fence
	rejected error // why an operation was not sent
}

func (g *guard) send(ctx context.Context, cmds []goredis.Cmder) error {
	if g.sent && g.rejected == nil {
		g.rejected = fmt.Errorf("%w: %q is the call's second operation; use a script or a pipeline", ErrUnsupported, cmds[0].Name())
	}
	if g.rejected != nil {
		return failAll(cmds, g.rejected)
	}
	sampled := rand.IntN(callsPerSample) == 0
	if get := soleGet(cmds); get != nil {
		defer g.store.noteGet(get)
		if g.sent = g.sendGet(ctx, get, sampled); g.sent {
			return get.Err()
		}
	}
	return g.sendWrapped(ctx, cmds, sampled)
}

// sendWrapped sends each command inside a script that checks the fence first.
func (g *guard) sendWrapped(ctx context.Context, cmds []goredis.Cmder, sampled bool) error {
	wrapped := make([]goredis.Cmder, len(cmds))
	var loaded []*guardedScript
	for i, cmd := range cmds {
		w, err := g.wrap(ctx, cmd, i == 0 && sampled)
		if err != nil {
			if !errors.Is(err, noScript{}) { // the caller may yet send the source
				g.rejected = err
			}
			return failAll(cmds, err)
		}
		// A transaction carries its scripts, or some might run and others be missing.
		if len(cmds) > 1 && !slices.Contains(loaded, w.script) {
			w.includeSource()
			loaded = append(loaded, w.script)
		}
		wrapped[i] = w
	}

	g.sent = true
	err := g.store.transact(ctx, wrapped)
	if len(cmds) == 1 && goredis.HasErrorPrefix(err, noScriptText) {
		wrapped[0].(*guardedCmd).includeSource()
		err = g.store.transact(ctx, wrapped)
	}
	// No fence changes during a transaction: if it refused one command, it admitted none.
	for _, cmd := range cmds {
		if refused := refusal(cmd.Err()); refused != nil && !errors.Is(refused, ownership.ErrStaleToken) {
			g.refused = refused
			return failAll(cmds, refused)
		}
	}
	return err
}

// A guardedCmd is sent as a script, and its reply is parsed by the command it wraps.
type guardedCmd struct {
	goredis.Cmder
	script *guardedScript
	args   []any
}

func (c *guardedCmd) Args() []any { return c.args }

func (c *guardedCmd) includeSource() {
	c.args[0], c.args[1] = strings.Replace(text(c.args[0]), "sha", "", 1), c.script.source
}

func (g *guard) wrap(ctx context.Context, cmd goredis.Cmder, sampled bool) (*guardedCmd, error) {
	commands, err := g.store.commands(ctx)
	if err != nil {
		return nil, err
	}
	keys, err := g.store.checkedKeys(ctx, commands, cmd, g.scope)
	if err != nil {
		return nil, err
	}
	name, payload := cmd.Name(), cmd.Args()
	verb, script := "evalsha", commandScript
	switch {
	case isScript(name):
		if script, err = g.store.script(name, text(payload[1])); err != nil {
			return nil, err
		}
		if commands.readOnly(name) {
			verb = "evalsha_ro"
		}
		payload = payload[3+len(keys):]
	case len(payload) > maxArgs:
		return nil, fmt.Errorf("%w: %q has %d arguments, over the limit of %d", ErrUnsupported, name, len(payload), maxArgs)
	case commands.worksWhenFull(name):
		script = freeingScript
	}

	args := append(make([]any, 0, 8+len(keys)+len(payload)), verb, script.sha, len(keys))
	for _, key := range keys {
		args = append(args, key)
	}
	writes := !script.readOnly && !commands.readOnly(name)
	args = append(append(args, payload...), g.scope.Keyspace.Scheme(), g.scope.Slots[0], g.routed, writes, sampled)
	return &guardedCmd{Cmder: cmd, script: script, args: args}, nil
}

// script returns the guarded form of what EVAL or EVALSHA names.
func (s *Store) script(command, sourceOrSHA string) (*guardedScript, error) {
	sha, hasSource := sourceOrSHA, !strings.HasPrefix(command, "evalsha")
	if hasSource {
		sha = goredis.NewScript(sourceOrSHA).Hash()
	}
	script, ok := s.scripts.Load(sha)
	if !ok {
		if !hasSource {
			return nil, noScript{}
		}
		script, _ = s.scripts.LoadOrStore(sha, guardScript(sourceOrSHA))
	}
	return script.(*guardedScript), nil
}

const noScriptText = "NOSCRIPT No matching script"

// noScript imitates the server's error, on which [goredis.Script.Run] sends the source.
type noScript struct{}

func (noScript) Error() string { return noScriptText + ". Please use EVAL." }
func (noScript) RedisError()   {}
