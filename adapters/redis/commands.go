package redis

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding/migrate"
)

func isScript(name string) bool { return strings.HasPrefix(name, "eval") }

// readOnly reports whether a command leaves its keys as they are.
func (s *Store) readOnly(name string) bool {
	switch name {
	case "pfcount": // called read-only, but it stores its result in the value
		return false
	case "eval_ro", "evalsha_ro", "memory", "object", "xinfo":
		return true
	}
	info := s.commands[name]
	return info != nil && info.ReadOnly
}

// worksWhenFull reports whether a command is a write that the server accepts
// when it is out of memory.
func (s *Store) worksWhenFull(name string) bool {
	flags := s.commands[name].Flags
	return slices.Contains(flags, "write") && !slices.Contains(flags, "denyoom")
}

// checkedKeys returns the keys of a command that can be guarded and keeps to scope.
func (s *Store) checkedKeys(ctx context.Context, cmd goredis.Cmder, scope migrate.Scope) ([]string, error) {
	if reason := s.unguardable(cmd); reason != "" {
		return nil, fmt.Errorf("%w: %q %s", ErrUnsupported, cmd.Name(), reason)
	}
	keys, err := s.keysOf(ctx, cmd)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		switch {
		case strings.HasPrefix(key, ownPrefix):
			return nil, fmt.Errorf("%w: key %q starts with the reserved %q", ErrUnsupported, key, ownPrefix)
		case !covers(scope, key):
			return nil, fmt.Errorf("%w: %q is in slot %d", migrate.ErrWrongSlot, key, scope.Keyspace.Slot(key))
		}
	}
	return keys, nil
}

// unguardable returns what is wrong with a command, or "".
func (s *Store) unguardable(cmd goredis.Cmder) string {
	name, args := cmd.Name(), cmd.Args()
	info := s.commands[name]
	switch {
	case info == nil:
		return "is unknown to the server"
	case isScript(name):
		return ""
	case name[0] == 'b' && slices.Contains(info.Flags, "blocking"): // XREAD has the flag too, but may not block
		return "blocks"
	case slices.Contains(info.Flags, "noscript"):
		return "cannot run in a script"
	case name == "move" || name == "migrate" || name == "copy" && hasOption(args, 3, "db", ""):
		return "reaches outside the database"
	case (name == "sort" || name == "sort_ro") && (hasOption(args, 2, "by", "*") || hasOption(args, 2, "get", "*")):
		return "reads keys by a pattern"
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

func (s *Store) keysOf(ctx context.Context, cmd goredis.Cmder) ([]string, error) {
	name, args := cmd.Name(), cmd.Args()
	switch info := s.commands[name]; {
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
	if goredis.HasErrorPrefix(err, "") {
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
