package main

import (
	"cmp"
	"net"
	"net/url"
	"strings"
	"unicode"

	"github.com/sharding/sharding"
)

// standbyDSNs reads --standbys. A MySQL server cannot say how far its replicas are behind, so a move must ask them.
func (a *app) standbyDSNs() (func(sharding.Node) []string, error) {
	replicas := map[string][]string{}
	for _, pair := range strings.FieldsFunc(a.standbys, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		server, replica, _ := strings.Cut(pair, "=")
		if server == "" || replica == "" || strings.ContainsAny(server+replica, "=/@?") {
			return nil, usagef("--standbys takes pairs of servers, with no user or database, as in db1:3306=replica1:3306")
		}
		replicas[withPort(server)] = append(replicas[withPort(server)], replica)
	}
	return func(node sharding.Node) (dsns []string) {
		u, err := a.nodeURL(node)
		if err != nil { // the node itself cannot be opened
			return nil
		}
		for _, u.Host = range replicas[withPort(u.Host)] {
			dsns = append(dsns, u.String())
		}
		return dsns
	}, nil
}

func withPort(server string) string {
	u := url.URL{Host: strings.ToLower(server)}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306"))
}
