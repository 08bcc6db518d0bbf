package ownership

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
)

// clientHeader carries a forwarded request's RemoteAddr, then signatures of it,
// with spaces between. A client must not be able to choose its own address, so the
// keys are names of runs, which are random and known only to readers of the store.
const clientHeader = "Sharding-Client"

// signingKeys returns the run that a request is for, and the two oldest, in case it
// arrives at another run.
func (t *table) signingKeys(run string) []string {
	keys := make([]string, 0, 3)
	if run != "" { // a follower has none
		keys = append(keys, run)
	}
	for _, m := range t.members[:min(2, len(t.members))] {
		if m.Run != run {
			keys = append(keys, m.Run)
		}
	}
	return keys
}

func sign(addr, key string) string {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(addr))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

func (t *table) signClient(addr, run string) string {
	header := addr
	for _, key := range t.signingKeys(run) {
		header += " " + sign(addr, key)
	}
	return header
}

// verifyClient returns the address in a header that signClient made.
func (t *table) verifyClient(header, run string) (addr string, ok bool) {
	addr, rest, _ := strings.Cut(header, " ")
	given := strings.SplitN(rest, " ", 3)
	return addr, slices.ContainsFunc(t.signingKeys(run), func(key string) bool {
		want := []byte(sign(addr, key))
		return slices.ContainsFunc(given, func(got string) bool { return hmac.Equal([]byte(got), want) })
	})
}
