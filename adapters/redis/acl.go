package redis

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/migrate"
)

// anonymous is the user of every client that names none, and so of those from before the library.
const anonymous = "default"

// checkWriters refuses moves while a user that is not the library's may write. Redis has
// no triggers, so nothing else would keep an old client from setting a key that has left.
func (in *inspection) checkWriters(ctx context.Context) error {
	if in.store.skipACL {
		return nil
	}
	users, err := await(ctx, func() ([]string, error) { return in.store.client.ACLList(ctx).Result() })
	var clients string
	if err == nil {
		clients, err = await(ctx, func() (string, error) { return in.store.client.ClientList(ctx).Result() })
	}
	if answered(err) {
		in.problems = append(in.problems, migrate.Problem{
			Kind: migrate.KindUnmovable, Remedy: migrate.RemedySkipACL, Detail: fmt.Sprintf("it will not say which users may write to it (%v)", err),
			Cure: "grant +acl|list +client|list; or make sure yourself that only the library's users may write, and waive this check",
		})
		return nil
	}
	connected := connectedUsers(clients) // one that is off keeps the connections that it has
	for _, line := range users {
		user := parseUser(line)
		ours := user.name != anonymous && (user.name == in.store.options.Username || strings.Contains(line, "~"+ownPrefix))
		if (user.on || connected[user.name]) && !ours && user.mayWrite(in.commands) {
			in.problems = append(in.problems, in.otherWriter(user))
		}
		if user.name == anonymous && in.store.durable && !user.mayWriteAll(in.commands) {
			in.problems = append(in.problems, migrate.Problem{
				Kind: migrate.KindSettings, Remedy: migrate.RemedySkipDurability, Err: ErrSettings, SQL: "ACL SETUSER default off ~* +@all\n" + killAnonymous,
				Detail: "a restart may drop what scripts and transactions wrote, since the server replays its log with the rights of user default, which lacks some",
				Cure:   "have every client log in as another user; then switch that one off, with all rights, and save the ACL",
			})
		}
	}
	return err
}

const killAnonymous = "CLIENT KILL USER default"

func connectedUsers(clientList string) map[string]bool {
	users := map[string]bool{}
	for line := range strings.Lines(clientList) {
		client := fieldsOf(strings.TrimSpace(line), " ", "=")
		// A connection is listed as the default user's until it has logged in.
		if !slices.Contains([]string{"NULL", "auth", "hello"}, client["cmd"]) && !strings.Contains(client["flags"], "S") {
			users[client["user"]] = true
		}
	}
	return users
}

func (in *inspection) otherWriter(user aclUser) migrate.Problem {
	p := migrate.Problem{
		Kind:   migrate.KindUnmovable,
		Detail: fmt.Sprintf("user %q may write without the guard, and what it wrote to a key that had moved would be lost", user.name),
	}
	if user.name == anonymous { // it must keep its rights, for the server's log
		p.Cure = "have the service, the mover, replicas and readers log in as other users; then switch this one off, and save the ACL"
		p.SQL = "ACL SETUSER default off\n" + killAnonymous
		if cmp.Or(in.store.options.Username, anonymous) == anonymous {
			p.SQL = `ACL SETUSER sharding on ">PASSWORD" ~* &* +@all` + "\n" + p.SQL
		}
		return p
	}
	name := quoteArgument(user.name)
	p.Cure = fmt.Sprintf("if it writes only through the library, say so with ACL SETUSER %s (~%s*); otherwise take its writing away, and save the ACL", name, ownPrefix)
	if p.SQL = "ACL SETUSER " + name + " -@write"; len(user.rules) > 1 {
		p.SQL += " clearselectors"
	}
	for _, selector := range user.rules[1:] {
		p.SQL += " " + quoteArgument("("+strings.Join(selector, " ")+" -@write)")
	}
	return p
}

// quoteArgument writes an argument as redis-cli reads it.
func quoteArgument(text string) string {
	if !strings.ContainsAny(text, ` "'\`) {
		return text
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
}

// An aclUser is one line of ACL LIST.
type aclUser struct {
	name  string
	on    bool
	rules [][]string // its own, and then each selector's
}

func parseUser(line string) aclUser {
	user := aclUser{rules: [][]string{nil}}
	for word := range strings.FieldsSeq(line) {
		if rest, opens := strings.CutPrefix(word, "("); opens && len(user.rules[0]) > 1 {
			word, user.rules = rest, append(user.rules, nil)
		}
		if len(user.rules) > 1 && strings.ContainsAny(word[:min(1, len(word))], "+-") { // a selector ends with its commands
			word = strings.TrimSuffix(word, ")")
		}
		last := &user.rules[len(user.rules)-1]
		*last = append(*last, word)
	}
	if own := user.rules[0]; len(own) > 1 {
		user.name, user.on, user.rules[0] = own[1], slices.Contains(own[2:], "on"), own[2:]
	}
	return user
}

func (u aclUser) mayWrite(commands commandTable) bool {
	return slices.ContainsFunc(commands.writes(), func(names []string) bool {
		return slices.ContainsFunc(u.rules, func(rules []string) bool { return allow(rules, names) })
	})
}

func (u aclUser) mayWriteAll(commands commandTable) bool {
	return slices.Contains(u.rules[0], "~*") && !slices.ContainsFunc(commands.writes(), func(names []string) bool { return !allow(u.rules[0], names) })
}

// writes returns, for each command that writes, the names by which a rule can mean it.
func (t commandTable) writes() (names [][]string) {
	for name, command := range t {
		if slices.Contains(command.ACLFlags, "@write") {
			names = append(names, append([]string{name, "@all"}, command.ACLFlags...))
		}
	}
	return names
}

// allow goes by the last rule that has one of a command's names.
func allow(rules, names []string) bool {
	for _, rule := range slices.Backward(rules) {
		if name, granted := strings.CutPrefix(rule, "+"); slices.Contains(names, strings.TrimPrefix(name, "-")) {
			return granted
		}
	}
	return false
}
