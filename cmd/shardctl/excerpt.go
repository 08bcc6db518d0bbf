package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sharding/sharding/internal/secret"
)

// afterPassword finds, in SQL, the first quote after a word that may bring a password.
// Dialects quote and escape in too many ways to tell where that password ends.
var afterPassword = regexp.MustCompile(`(?is)(?:passw|pwd|identified|secret|crypt|://).*?(['"]|\$\w*\$)`)

// splitAtPassword returns the part of a script that is safe to show, and the rest.
func splitAtPassword(sql string) (safe, rest string) {
	sql = secret.Redact(sql)
	if at := afterPassword.FindStringSubmatchIndex(sql); at != nil {
		return sql[:at[2]], sql[at[2]:]
	}
	return sql, ""
}

// excerpt returns the first lines of a script, up to any password.
func excerpt(sql string) string {
	const shown = 20
	safe, rest := splitAtPassword(sql)
	lines := strings.Split(strings.TrimSpace(strings.ReplaceAll(safe, "\r\n", "\n")), "\n")
	for i, line := range lines {
		lines[i] = fmt.Sprintf("%.200s", line)
	}
	switch {
	case len(lines) > shown:
		lines = append(lines[:shown], "... and "+count(len(lines)-shown, "more line"))
	case rest != "":
		lines = append(lines, "... and the rest, which may hold a password")
	}
	return strings.Join(lines, "\n")
}

// withoutPasswords returns a script's failure with every word masked that the script has
// in quotes after a mention of a password, since servers repeat the SQL near an error.
func withoutPasswords(err error, sql string) error {
	at := afterPassword.FindStringSubmatchIndex(sql)
	if err == nil || at == nil {
		return err
	}
	var hidden []string
	for _, literal := range literals.FindAllString(sql[at[2]:], -1) {
		hidden = append(hidden, word.FindAllString(literal, -1)...)
	}
	return errors.New(word.ReplaceAllStringFunc(explain(err), func(found string) string {
		cutShort := func(whole string) bool { return whole == found || len(found) > 3 && strings.HasPrefix(whole, found) }
		if slices.ContainsFunc(hidden, cutShort) {
			return "xxxxx"
		}
		return found
	}))
}

var (
	literals = regexp.MustCompile(`(?s)'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?|\$\w*\$.*?(?:\$\w*\$|$)`)
	word     = regexp.MustCompile(`[\pL\pN]+`)
)
