package redis

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/migrate"
)

// These are the commands that are first needed in a move. docs/reference/redis.md
// lists each role's in full.
const (
	trackingCommands = "exists hset incr incrby zadd"
	moverCommands    = "exists hdel hget hmget hset scan setrange unlink zrangebyscore"
	// Which of these a mover needs depends on its data and its replicas.
	copyingCommands = "dump get hlen hpexpireat hpexpiretime hrandfield hscan incr lrange mget mset persist pexpireat pexpiretime restore rpush " +
		"sadd scard set sismember srem sscan time type wait xrange zadd zcard zrem zscan zscore"
)

// dryRuns returns each command that the server has, with enough arguments to ask whether it is allowed.
func (t commandTable) dryRuns(names string) (lines []string) {
	for name := range strings.FieldsSeq(names) {
		if info := t[name]; info != nil {
			lines = append(lines, name+strings.Repeat(" "+ownPrefix, int(max(info.Arity, -info.Arity))-1))
		}
	}
	return lines
}

func grants(dryRuns []string) string {
	names := make([]string, len(dryRuns))
	for i, line := range dryRuns {
		name, _, _ := strings.Cut(line, " ")
		names[i] = "+" + name
	}
	return strings.Join(names, " ")
}

func (in *inspection) checkPrivileges(ctx context.Context) error {
	if len(in.Leaving)+len(in.Arriving) == 0 {
		return nil
	}
	for _, need := range []struct {
		names, verb string
		report      func(migrate.ProblemKind, string, string, ...any)
	}{{moverCommands, "needs", in.refuse}, {copyingCommands, "may need", in.warn}} {
		forbidden, err := in.store.eval(ctx, forbiddenScript, nil, strings.Join(in.commands.dryRuns(need.names), "\n")).StringSlice()
		if err != nil {
			return err
		}
		if len(forbidden) > 0 {
			need.report(migrate.KindSettings, "add to its ACL: "+grants(forbidden), "the mover's user may not run commands that a move %s", need.verb)
		}
	}
	return nil
}

func (in *inspection) checkMonitor(ctx context.Context) error {
	if len(in.Leaving) == 0 {
		return nil
	}
	client, news, err := in.store.subscribe(ctx)
	if err == nil {
		disconnect(client, news)
	} else if in.unmonitored = isForbidden(err); in.unmonitored {
		in.warn(migrate.KindSettings, "add to the mover's ACL: "+monitorGrants, "a move cannot see writes that bypass the guard, and would lose them (%v)", err)
		return nil
	}
	return err
}

// clients goes by each connection's last command, which is all that Redis
// tells. A plain script or transaction looks like a guarded one.
func (in *inspection) clients(ctx context.Context) (writers []info, guardedUsers map[string]bool, err error) {
	list, err := await(ctx, func() (string, error) { return in.store.client.ClientList(ctx).Result() })
	guardedUsers = map[string]bool{}
	for line := range strings.Lines(list) {
		client := fieldsOf(strings.TrimSpace(line), " ", "=")
		switch command := in.commands[client["cmd"]]; {
		case command == nil || client.number("db") != int64(in.store.client.Options().DB):
		case client["cmd"] == "restore": // as does another node's inspection, to try a dump
		case slices.Contains(command.Flags, "write"):
			writers = append(writers, client)
		case isScript(client["cmd"]) || client["cmd"] == "exec":
			guardedUsers[client["user"]] = true
		}
	}
	return writers, guardedUsers, err
}

// stillWriting returns the connections that write again within a moment.
func (in *inspection) stillWriting(ctx context.Context) ([]info, error) {
	const seconds = 2 // the server counts idleness in whole ones, by a clock that lags a little
	if err := retry.Sleep(ctx, seconds*time.Second+200*time.Millisecond); err != nil {
		return nil, failure(err)
	}
	writers, _, err := in.clients(ctx)
	return slices.DeleteFunc(writers, func(client info) bool { return client.number("idle") >= seconds }), err
}

func (in *inspection) checkClients(ctx context.Context) error {
	writers, guardedUsers, err := in.clients(ctx)
	var active []info
	if err == nil && len(writers) > 0 && len(in.Leaving) > 0 && (in.unmonitored || !in.store.skipACL) {
		active, err = in.stillWriting(ctx)
	}
	if err != nil {
		return err
	}
	if len(writers) > 0 {
		first, report, harm := writers[0], in.warn, "stop a move of their slots, or are lost in it"
		if len(active) > 0 {
			first, report, harm = active[0], in.refuse, "would be lost in a move"
		}
		report(migrate.KindSettings, "send their writes through a migrate.Client, or take their access away",
			"writes that bypass the guard %s, and %d of its connections last sent one: %s sent %s %d s ago, as user %q with the name %q",
			harm, len(writers), first["addr"], strings.ToUpper(first["cmd"]), first.number("idle"), first["user"], first["name"])
	}
	if len(in.Leaving) == 0 {
		return nil
	}
	for _, user := range slices.Sorted(maps.Keys(guardedUsers)) {
		if err := in.checkApplication(ctx, user); err != nil {
			return err
		}
	}
	return nil
}

func (in *inspection) checkApplication(ctx context.Context, user string) error {
	var forbidden []string
	for _, line := range in.commands.dryRuns(trackingCommands) {
		args := []any{"acl", "dryrun", user}
		for word := range strings.FieldsSeq(line) {
			args = append(args, word)
		}
		verdict, err := await(ctx, func() (string, error) { return in.store.client.Do(ctx, args...).Text() })
		if err != nil {
			return err
		}
		if verdict != "OK" {
			forbidden = append(forbidden, line)
		}
	}
	if len(forbidden) > 0 {
		in.warn(migrate.KindSettings, "add to its ACL: ~"+ownPrefix+"* "+grants(forbidden), "guarded writes of user %q will fail while their slots move", user)
	}
	return nil
}
