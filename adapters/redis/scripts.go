package redis

import (
	"embed"
	"fmt"
	"regexp"
	"strings"

	goredis "github.com/redis/go-redis/v9"
)

// ownPrefix starts the keys that lua/keys.lua names.
const ownPrefix = "__sharding__:"

// fewElements is the size up to which a collection that changes is sent whole.
const fewElements = 64

//go:embed lua
var sources embed.FS

// All but Import work on a server that is out of memory, so that a move that
// filled its target can be aborted.
var (
	fencesScript      = ownScript("no-writes", "keys", "scope", "fences")
	marksScript       = ownScript("no-writes", "keys", "scope", "marks")
	advanceScript     = ownScript("allow-oom", "keys", "scope", "advance")
	recutScript       = ownScript("allow-oom", "keys", "scope", "recut")
	unmarkScript      = ownScript("allow-oom", "keys", "scope", "unmark")
	changesScript     = ownScript("allow-oom", "keys", "scope", "changes")
	acknowledgeScript = ownScript("allow-oom", "keys", "scope", "acknowledge")
	purgeScript       = ownScript("allow-oom", "keys", "scope", "purge")
	importScript      = ownScript("", "keys", "scope", "kinds", "volatile", "import")
	noticeScript      = ownScript("allow-oom", "keys", "scope", "volatile", "notice")
	exportScript      = ownScript("no-writes", "contents", "export")
	elementsScript    = ownScript("no-writes", "keys", "kinds", "volatile", "elements")
	sizesScript       = ownScript("no-writes", "kinds", "sizes")
	forbiddenScript   = ownScript("no-writes", "forbidden")
	watchScript       = ownScript("allow-oom", "watch")
	upgradeScript     = ownScript("allow-oom", "keys", "upgrade")
	nudgeScript       = ownScript("allow-oom", "nudge")
)

var (
	// opaque matches the ways in which a script can reach the server behind the guard's back.
	opaque = regexp.MustCompile(`\b(_G|getfenv|loadstring)\b|\bload\s*\(`)

	commandScript = newGuardedScript(oneLine(guardSource(false)+lua("command")), false)
	// A full server still takes DEL, LPOP and the like, so it must take their marks.
	freeingScript = newGuardedScript("#!lua flags=allow-oom\n"+commandScript.source, false)
)

func lua(names ...string) string {
	var joined strings.Builder
	for _, name := range names {
		source, err := sources.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		joined.Write(source)
	}
	return joined.String()
}

func ownScript(flags string, names ...string) *goredis.Script {
	return goredis.NewScript("#!lua flags=" + flags + "\n" + lua(names...))
}

// guardSource keeps tracking inside a branch, so that it costs nothing outside a move.
func guardSource(opaque bool) string {
	return fmt.Sprintf("%s if writes and state == 'T' then local OPAQUE, FEW_ELEMENTS = %t, %d\n%s end\n",
		lua("keys", "guard"), opaque, fewElements, lua("kinds", "track"))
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
	// It leaves the script no name but the two for the server.
	scriptPrefix := oneLine("local server do "+guardSource(opaque.MatchString(source))+farReachingInLua()+lua("script")+" end local redis = server") + ";"
	if !strings.HasPrefix(source, "#!") {
		return newGuardedScript(scriptPrefix+source, false)
	}
	shebang, body, _ := strings.Cut(source, "\n")
	return newGuardedScript(shebang+"\n"+scriptPrefix+body, strings.Contains(shebang, "no-writes"))
}
