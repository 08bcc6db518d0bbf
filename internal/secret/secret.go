// Package secret finds passwords, so that they are neither printed nor stored.
package secret

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/sharding/sharding"
)

const mask = "xxxxx"

var (
	// A parameter, as in a URL's query or libpq's "password = 'a b'".
	parameter = regexp.MustCompile(`(?i)((?:pass(?:word|wd)|\bpwd|\bpass)\s*=\s*)(?:'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?|[^\s&]+)`)
	// A user and password in a sentence: after a scheme, or before what can only be
	// a server. A key such as "user:ann@example.com" is neither.
	inURL        = regexp.MustCompile(`(://[^\s:/]*:)\S*@`)
	beforeServer = regexp.MustCompile(`([^\s:]:)(?:[^\s/]|/[^\s/])\S*(@(?:\w+\(|[\w.{}-]*/|[\w.-]+:\d|\[))`)
	// In an address, any colon before the last @ but the scheme's starts a password.
	inAddress = regexp.MustCompile(`(?s)^([^:]*:).*@`)
	scheme    = regexp.MustCompile(`^[\w+:-]+://`)
)

// Redact masks the passwords in a message.
func Redact(text string) string {
	text = parameter.ReplaceAllString(text, "${1}"+mask)
	text = inURL.ReplaceAllString(text, "${1}"+mask+"@")
	return beforeServer.ReplaceAllString(text, "${1}"+mask+"${2}")
}

// RedactAddress masks any password in an address, a URL or a driver's DSN.
func RedactAddress(addr string) string {
	addr = parameter.ReplaceAllString(addr, "${1}"+mask)
	prefix := scheme.FindString(addr)
	return prefix + inAddress.ReplaceAllString(addr[len(prefix):], "${1}"+mask+"@")
}

// In reports whether an address, a URL or a driver's DSN has a password.
func In(addr string) bool { return strings.ContainsAny(addr, "@=") && RedactAddress(addr) != addr }

// CheckNodes refuses a password in the address of a node that is about to be
// saved, unless the node was saved with that very address before.
func CheckNodes(nodes, saved []sharding.Node) error {
	addresses := make(map[string]string, len(saved))
	for _, node := range saved {
		addresses[node.ID] = node.Addr
	}
	for _, node := range nodes {
		if node.Addr != addresses[node.ID] && In(node.Addr) {
			return fmt.Errorf("the address of node %q has a password, and is saved for all to read; add the password where the node is opened", node.ID)
		}
	}
	return nil
}
