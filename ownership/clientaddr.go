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

// signatures returns addr's under the name of the run that the request is for, and
// under those of the two oldest, in case it arrives at another run.
func (t *table) signatures(addr, run string) []string {
	keys := []string{run}
	for _, m := range t.members[:min(2, len(t.members))] {
		keys = append(keys, m.Run)
	}
	var signatures []string
	for _, key := range keys {
		if key != "" { // a follower has no run
			mac := hmac.New(sha256.New, []byte(key))
			mac.Write([]byte(addr))
			signatures = append(signatures, hex.EncodeToString(mac.Sum(nil)[:16]))
		}
	}
	return signatures
}

func (t *table) signClient(addr, run string) string {
	return addr + " " + strings.Join(t.signatures(addr, run), " ")
}

// verifyClient returns the address in a header that signClient made.
func (t *table) verifyClient(header, run string) (addr string, ok bool) {
	addr, rest, _ := strings.Cut(header, " ")
	given := strings.SplitN(rest, " ", 3)
	return addr, slices.ContainsFunc(t.signatures(addr, run), func(want string) bool {
		return slices.ContainsFunc(given, func(got string) bool { return hmac.Equal([]byte(got), []byte(want)) })
	})
}
