package sharding

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/sharding/sharding/internal/document"
	"github.com/sharding/sharding/internal/hashing"
	"github.com/sharding/sharding/internal/runs"
)

// layoutFormat versions both the fields below and the placement that they stand for.
const layoutFormat = 1

// savedLayout is the stored form of every strategy. It is frozen.
type savedLayout struct {
	Format       int          `json:"format"`
	Strategy     strategy     `json:"strategy"`
	Hash         string       `json:"hash,omitempty"`
	HashBits     int          `json:"hashBits,omitempty"` // of a custom hash
	HashTags     bool         `json:"hashTags,omitempty"`
	VirtualNodes int          `json:"virtualNodes,omitempty"`
	SlotCount    int          `json:"slotCount,omitempty"`
	Replicas     int          `json:"replicas,omitempty"`
	Nodes        []savedNode  `json:"nodes"`
	Ranges       []savedRange `json:"ranges,omitempty"`
	Pins         []savedPin   `json:"pins,omitzero"` // present, even if empty, for a Pinned
	Dedicated    []Node       `json:"dedicated,omitempty"`
}

// A savedNode lists its own slots, so that a table's size does not grow with
// the length of the IDs.
type savedNode struct {
	Node
	Leads   string   `json:"leads,omitempty"`
	Follows []string `json:"follows,omitempty"` // as first follower, as second, and so on
}

type savedRange struct {
	Start  document.Key `json:"start"`
	Owners []string     `json:"owners"`
}

type savedPin struct {
	Key  *document.Key `json:"key"` // a pointer, since the empty key can be pinned
	Node string        `json:"node"`
}

func newSavedLayout(of strategy, m *members, h *hasher) savedLayout {
	s := savedLayout{Format: layoutFormat, Strategy: of, Nodes: make([]savedNode, len(m.nodes))}
	for i, node := range m.nodes {
		s.Nodes[i].Node = node
	}
	if h != nil {
		s.Hash, s.HashTags = h.hash.name, h.tags
		if h.hash.custom {
			s.HashBits = h.hash.bits
		}
	}
	return s
}

func (s *Slots) saved() savedLayout {
	held := make([][]runs.List, len(s.ids)) // by node and place among the owners
	for slot := range s.Len() {
		for place, node := range s.table.Owners(slot) {
			for len(held[node]) <= place {
				held[node] = append(held[node], nil)
			}
			held[node][place].Add(slot)
		}
	}
	saved := newSavedLayout(slotsStrategy, &s.members, &s.hasher)
	saved.SlotCount, saved.Replicas = s.Len(), s.replicas
	for node, places := range held {
		for place, slots := range places {
			if n := &saved.Nodes[node]; place == 0 {
				n.Leads = slots.String()
			} else {
				n.Follows = append(n.Follows, slots.String())
			}
		}
	}
	return saved
}

func (k *KeyRange) saved() savedLayout {
	saved := newSavedLayout(keyRangeStrategy, &k.members, nil)
	saved.Replicas = k.replicas
	saved.Ranges = make([]savedRange, k.Len())
	for i := range saved.Ranges {
		saved.Ranges[i] = savedRange{Start: document.Key(k.rangeAt(i).Start), Owners: k.Owners(i)}
	}
	return saved
}

func (p *Pinned) saved() savedLayout {
	if p.base == nil {
		return savedLayout{}
	}
	saved := p.base.saved()
	saved.Dedicated, saved.Pins = p.dedicated(), []savedPin{}
	for key, id := range p.Pins() {
		saved.Pins = append(saved.Pins, savedPin{Key: (*document.Key)(&key), Node: id})
	}
	return saved
}

func (s savedLayout) marshal() ([]byte, error) {
	if len(s.Nodes) == 0 {
		return nil, errBlankLayout(ErrNoNodes)
	}
	return json.Marshal(s)
}

// fingerprint digests text of its own, not the JSON, whose escaping has changed
// between versions of Go. Free text is written in hex.
func (s savedLayout) fingerprint() string {
	digest := sha256.New()
	fmt.Fprintf(digest, "%s %x %d %t %d %d %d\n", s.Strategy, s.Hash, s.HashBits, s.HashTags, s.VirtualNodes, s.SlotCount, s.Replicas)
	for _, n := range s.Nodes {
		fmt.Fprintf(digest, "node %x %x %d %s %s\n", n.ID, n.Zone, scaledWeight(n.Node), n.Leads, n.Follows)
	}
	var line []byte
	for _, r := range s.Ranges {
		line = r.appendLine(line[:0])
		_, _ = digest.Write(line) // a hash's Write never fails
	}
	for _, n := range s.Dedicated {
		fmt.Fprintf(digest, "dedicated %x %x\n", n.ID, n.Zone)
	}
	for _, pin := range s.Pins {
		fmt.Fprintf(digest, "pin %x %x\n", *pin.Key, pin.Node)
	}
	return hex.EncodeToString(digest.Sum(nil)[:16])
}

// appendLine writes what "range %x %x\n" would, which is slow for a million ranges.
func (r savedRange) appendLine(dst []byte) []byte {
	dst = append(hex.AppendEncode(append(dst, "range "...), hashing.Bytes(string(r.Start))), " ["...)
	for i, id := range r.Owners {
		if i > 0 {
			dst = append(dst, ' ')
		}
		dst = hex.AppendEncode(dst, hashing.Bytes(id))
	}
	return append(dst, "]\n"...)
}

func decodeLayout(data []byte) (savedLayout, error) {
	// encoding/json takes seconds over a million ranges, so it gets only the rest,
	// unless there is a fault to explain.
	var ranges rangeReader
	if rest, ok := document.Carve(data, "ranges", ranges.read); ok {
		if s, err := decodeWhole(rest); err == nil {
			s.Ranges = ranges.ranges
			return s, nil
		}
	}
	return decodeWhole(data)
}

func decodeWhole(data []byte) (s savedLayout, err error) {
	if err = document.CheckFormat(data, layoutFormat); err == nil {
		err = document.Decode(data, &s)
	}
	return s, err
}

// A rangeReader reads ranges as they are written, in any spacing and order of fields.
type rangeReader struct {
	ranges []savedRange
	owners []string          // backs the owners of many ranges
	ids    map[string]string // so that each ID is allocated once
}

func (r *rangeReader) read(s *document.Scanner) bool {
	r.ids = map[string]string{}
	return s.Array(func() bool {
		var next savedRange
		starts, owners := 0, 0
		ok := s.Object(func(name []byte) (ok bool) {
			switch string(name) {
			case "start":
				next.Start, ok = s.Key()
				starts++
			case "owners":
				next.Owners, ok = r.readOwners(s)
				owners++
			}
			return ok
		})
		if len(r.ranges) == cap(r.ranges) {
			r.ranges = slices.Grow(r.ranges, len(r.ranges)) // append would copy a long list five times over
		}
		r.ranges = append(r.ranges, next)
		return ok && starts == 1 && owners == 1
	})
}

func (r *rangeReader) readOwners(s *document.Scanner) ([]string, bool) {
	if cap(r.owners)-len(r.owners) < maxCopies {
		r.owners = make([]string, 0, 16*maxCopies)
	}
	start := len(r.owners)
	ok := s.Array(func() bool {
		text, ok := s.Text()
		id, known := r.ids[string(text)]
		if !known {
			id = string(text)
			r.ids[id] = id
		}
		r.owners = append(r.owners, id)
		return ok
	})
	return slices.Clip(r.owners[start:]), ok
}
