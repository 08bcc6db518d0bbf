package redis

import (
	"embed"
	"fmt"
	"regexp"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding/migrate"
)

// These agree with lua/keys.lua.
const (
	ownPrefix = "__sharding__:"
	format    = "1"
)

//go:embed lua
var sources embed.FS

// All but Import work on a server that is out of memory, so that a move that
// filled its target can be aborted.
var (
	fencesScript  = moverScript("fences", "no-writes")
	marksScript   = moverScript("marks", "no-writes")
	advanceScript = moverScript("advance", "allow-oom")
	unmarkScript  = moverScript("unmark", "allow-oom")
	purgeScript   = moverScript("purge", "allow-oom")
	importScript  = moverScript("import", "")
	exportScript  = readerScript("export")
	pageScript    = readerScript("page")
)

var (
	guardPrefix   = oneLine("do " + lua("keys") + lua("guard") + " end ")
	scriptPrefix  = guardPrefix + oneLine(lua("declared")) + ";"
	commandScript = newGuardedScript(guardPrefix+lua("command"), false)
	// A full server still takes DEL, LPOP and the like, so it must take their marks.
	freeingScript = newGuardedScript("#!lua flags=allow-oom\n"+commandScript.source, false)
)

func lua(name string) string {
	source, err := sources.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(source)
}

func moverScript(name, flags string) *goredis.Script {
	return goredis.NewScript("#!lua flags=" + flags + "\n" + lua("keys") + lua("scope") + lua(name))
}

func readerScript(name string) *goredis.Script {
	return goredis.NewScript("#!lua flags=no-writes\n" + lua("contents") + lua(name))
}

// oneLine lets source precede an application's script without changing the
// line numbers in its errors.
func oneLine(source string) string {
	return strings.Join(strings.Fields(regexp.MustCompile(`--.*`).ReplaceAllString(source, "")), " ") + " "
}

// A guardedScript is Lua that starts with the guard.
type guardedScript struct {
	source, sha string
	readOnly    bool
}

func newGuardedScript(source string, readOnly bool) *guardedScript {
	return &guardedScript{source: source, sha: goredis.NewScript(source).Hash(), readOnly: readOnly}
}

// guardScript puts the guard before an application's script, after any shebang.
func guardScript(source string) *guardedScript {
	if !strings.HasPrefix(source, "#!") {
		return newGuardedScript(scriptPrefix+source, false)
	}
	shebang, body, _ := strings.Cut(source, "\n")
	return newGuardedScript(shebang+"\n"+scriptPrefix+body, strings.Contains(shebang, "no-writes"))
}

var refusals = map[string]error{
	"SHARDING_FENCED": migrate.ErrFenced,
	"SHARDING_SCHEME": migrate.ErrScheme,
	"SHARDING_FORMAT": ErrFormat,
}

// refusal returns the error that err stands for if one of the store's scripts
// refused to run, and otherwise nil.
func refusal(err error) error {
	if err == nil {
		return nil
	}
	code, detail, _ := strings.Cut(err.Error(), " ")
	if sentinel, ok := refusals[code]; ok {
		return fmt.Errorf("%w: %s", sentinel, detail)
	}
	return nil
}

// failure wraps the error, if any, of a command of the store's own.
func failure(err error) error {
	if refused := refusal(err); refused != nil || err == nil {
		return refused
	}
	return fmt.Errorf("redis: %w", err)
}
