// Package sqlclaim makes a unique index hold across nodes.
//
// Each value has a claim, in a global table, that names the key whose row has it. A
// transaction writes its row first, then takes the claim, and only then commits. Nothing
// releases a claim. A rival takes it over once the holder's node shows that no such row
// exists or is about to, provided that the holder has not taken it again meanwhile.
package sqlclaim

import (
	"context"
	"slices"
	"time"

	"github.com/sharding/sharding/internal/retry"
)

// A Claim says which key has a value.
type Claim struct {
	Index  string // names the table too, alike on every node
	Digest string // equal if the index finds the values equal
	Key    string
	// Witness lets the key's node tell whether the transaction that took the claim is still open.
	Witness string
	Version int64 // rises each time that the claim is taken, from 1
}

// SameValue reports whether two claims are for one value.
func (c Claim) SameValue(other Claim) bool { return c.Index == other.Index && c.Digest == other.Digest }

// A Holding is whether a key has a row with a value.
type Holding uint8

// The answers of a node.
const (
	Free    Holding = iota
	Pending         // an open transaction may be about to give it one
	Held
)

// A Registry is a cluster's claims and rows.
type Registry interface {
	// Take gives each claim to its key, and raises its version, unless another key
	// has it at another version than the one given. It returns those as they are stored.
	Take(ctx context.Context, claims []Claim) (others []Claim, err error)
	// Holds asks the node that has the claim's key at some time during the call.
	Holds(ctx context.Context, claim Claim) (Holding, error)
}

// standoff is how long a transaction that has other values waits for a rival, which may be waiting for those.
const standoff = time.Second

// Acquire takes the claims of rows that are written, and yet to be committed. It returns
// the index of one that another key holds, or -1. As a server would, it waits for a
// rival's open transaction. hasOthers says whether this one has written values before.
func Acquire(ctx context.Context, r Registry, claims []Claim, hasOthers bool) (lost int, err error) {
	type value struct{ index, digest string }
	places := make(map[value]int, len(claims))
	for i, c := range claims {
		places[value{c.Index, c.Digest}] = i
	}
	wanted, began, lost := slices.Clone(claims), time.Now(), -1
	err = retry.Backoff{First: time.Millisecond, Factor: 2, Max: 100 * time.Millisecond, Jitter: true}.Until(ctx, func() (bool, error) {
		others, err := r.Take(ctx, wanted)
		wanted = wanted[:0]
		for i := 0; err == nil && i < len(others); i++ {
			place := places[value{others[i].Index, others[i].Digest}]
			own := claims[place]
			var holding Holding
			holding, err = r.Holds(ctx, others[i])
			// Of two that wait for each other, the greater key gives way.
			stuck := holding == Pending && (hasOthers || len(claims) > 1) && own.Key > others[i].Key && time.Since(began) > standoff
			if holding == Held || stuck {
				lost = place
				return true, err
			}
			if holding == Free {
				own.Version = others[i].Version
			}
			wanted = append(wanted, own)
		}
		return len(wanted) == 0, err
	})
	return lost, err
}
