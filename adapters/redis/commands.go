package redis

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding/migrate"
)

// A commandTable has a server's commands by their names in lower case.
type commandTable map[string]*goredis.CommandInfo

func (s *Store) readCommands(ctx context.Context) (commandTable, error) {
	listed, err := await(ctx, func() (map[string]*goredis.CommandInfo, error) { return s.client.Command(ctx).Result() })
	table := make(commandTable, len(listed))
	for name, info := range listed {
		table[strings.ToLower(name)] = info // a module's are listed as it spells them
	}
	return table, err
}

// fieldsExpire reports whether the fields of a hash can have expiries of their own.
func (t commandTable) fieldsExpire() bool { return t["hpexpiretime"] != nil }

// A reach is a way in which a command touches keys that it does not name.
type reach struct {
	how string
	// If option is set, it applies only when an argument from this index on is
	// that option, and the next contains part.
	from         int
	option, part string
}

var (
	keyless   = []reach{{how: "names no key"}}
	elsewhere = []reach{{how: "reaches outside the database"}}
	byPattern = []reach{{"reads keys by a pattern", 2, "by", "*"}, {"reads keys by a pattern", 2, "get", "*"}}

	// farReaching commands are refused, alone or in a script.
	farReaching = map[string][]reach{
		"flushall": keyless, "flushdb": keyless, "keys": keyless, "randomkey": keyless, "scan": keyless,
		"migrate": elsewhere, "move": elsewhere, "select": elsewhere, "swapdb": elsewhere,
		"copy": {{elsewhere[0].how, 3, "db", ""}},
		"sort": byPattern, "sort_ro": byPattern,
	}
)

// farReachingInLua declares the same table for lua/script.lua.
func farReachingInLua() string {
	var entries strings.Builder
	for _, name := range slices.Sorted(maps.Keys(farReaching)) {
		fmt.Fprintf(&entries, "%s = {", name)
		for _, r := range farReaching[name] {
			fmt.Fprintf(&entries, "{%d, %q, %q},", r.from, r.option, r.part)
		}
		entries.WriteString("},")
	}
	return "local FAR_REACHING = {" + entries.String() + "}\n"
}

func isScript(name string) bool { return strings.HasPrefix(name, "eval") }

// readOnly reports whether a command leaves its keys as they are.
func (t commandTable) readOnly(name string) bool {
	switch name {
	case "pfcount": // called read-only, but it stores its result in the value
		return false
	case "eval_ro", "evalsha_ro", "memory", "object", "xinfo":
		return true
	}
	info := t[name]
	return info != nil && info.ReadOnly
}

// worksWhenFull reports whether a command is a write that the server accepts
// when it is out of memory.
func (t commandTable) worksWhenFull(name string) bool {
	flags := t[name].Flags
	return slices.Contains(flags, "write") && !slices.Contains(flags, "denyoom")
}

// checkedKeys returns the keys of a command that can be guarded and keeps to scope.
func (s *Store) checkedKeys(ctx context.Context, t commandTable, cmd goredis.Cmder, scope migrate.Scope) ([]string, error) {
	if reason := t.unguardable(cmd); reason != "" {
		return nil, fmt.Errorf("%w: %q %s", ErrUnsupported, cmd.Name(), reason)
	}
	keys, err := s.keysOf(ctx, t, cmd)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		switch invalid := checkKey(scope.Keyspace, key); {
		case invalid != nil:
			return nil, invalid
		case isOwn(key):
			return nil, fmt.Errorf("%w: key %q starts with the reserved %q", ErrUnsupported, key, ownPrefix)
		case !covers(scope, key):
			return nil, fmt.Errorf("%w: %q is in slot %d", migrate.ErrWrongSlot, key, scope.Keyspace.Slot(key))
		}
	}
	return keys, nil
}

// checkKey refuses a key that the keyspace's hash cannot take.
func checkKey(keyspace migrate.Keyspace, key string) error {
	if strict, ok := keyspace.(interface{ CheckKey(string) error }); ok {
		return strict.CheckKey(key)
	}
	return nil
}

// unguardable returns what is wrong with a command, or "".
func (t commandTable) unguardable(cmd goredis.Cmder) string {
	name, args := cmd.Name(), cmd.Args()
	info := t[name]
	switch {
	case info == nil:
		return "is unknown to the server"
	case isScript(name):
		return ""
	case name[0] == 'b' && slices.Contains(info.Flags, "blocking"): // XREAD has the flag too, but may not block
		return "blocks"
	case slices.Contains(info.Flags, "noscript"):
		return "cannot run in a script"
	}
	for _, r := range farReaching[name] {
		if r.option == "" || hasOption(args, r.from, r.option, r.part) {
			return r.how
		}
	}
	return ""
}

// hasOption reports whether args[from:] has an option whose value contains part.
func hasOption(args []any, from int, option, part string) bool {
	for i := from; i+1 < len(args); i++ {
		if strings.EqualFold(text(args[i]), option) && strings.Contains(text(args[i+1]), part) {
			return true
		}
	}
	return false
}

func (s *Store) keysOf(ctx context.Context, t commandTable, cmd goredis.Cmder) ([]string, error) {
	name, args := cmd.Name(), cmd.Args()
	switch info := t[name]; {
	case isScript(name):
		if len(args) >= 3 {
			if count, err := strconv.Atoi(text(args[2])); err == nil && count >= 0 && count <= len(args)-3 {
				return keysAt(args, 3, 2+count, 1)
			}
		}
		return nil, fmt.Errorf("%w: %q has a wrong number of keys", ErrUnsupported, name)
	case info.FirstKeyPos > 0 && !slices.Contains(info.Flags, "movablekeys"):
		last := int(info.LastKeyPos)
		if last < 0 {
			last += len(args)
		}
		return keysAt(args, int(info.FirstKeyPos), min(last, len(args)-1), int(info.StepCount))
	}
	// Only the server can parse the rest, such as ZUNIONSTORE and XGROUP.
	keys, err := s.client.CommandGetKeys(ctx, args...).Result()
	if answered(err) {
		return nil, fmt.Errorf("%w: %q names no key (%w)", ErrUnsupported, name, err)
	}
	return keys, failure(err)
}

func keysAt(args []any, first, last, step int) ([]string, error) {
	var keys []string
	for i := first; i <= last; i += step {
		switch key := args[i].(type) {
		case string, []byte:
			keys = append(keys, text(key))
		default:
			return nil, fmt.Errorf("%w: key %v is a %T, not a string", ErrUnsupported, key, key)
		}
	}
	return keys, nil
}

func text(arg any) string {
	switch arg := arg.(type) {
	case string:
		return arg
	case []byte:
		return string(arg)
	default:
		return fmt.Sprint(arg)
	}
}
