package keyspace

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Origin returns the scheme that a cluster began with.
func Origin(scheme string) string {
	if first, cut := strings.CutSuffix(strings.TrimRight(scheme, "0123456789"), "#"); cut {
		return first
	}
	return scheme
}

// CutEpoch returns the epoch of the cut that gave a scheme, or 0 if none did.
func CutEpoch(scheme string) uint64 {
	epoch, _ := strconv.ParseUint(strings.TrimPrefix(scheme[len(Origin(scheme)):], "#"), 10, 64)
	return epoch
}

// First numbers the table with which a cluster begins.
func (t *Table) First() (*Table, error) {
	if t.Plain() != nil {
		return t, nil
	}
	return t.numbered(Numbering{Scheme: t.Scheme(), Len: len(t.leaders), Slots: t.Slots()})
}

// Refine returns an unnumbered table that places keys as t does, with every
// boundary of both t and other. They must be of one Kind.
func (t *Table) Refine(other *Table) (*Table, error) {
	d := t.draft()
	d.numbering, d.leaders = Numbering{}, nil
	if t.hashed != nil {
		var err error
		if d.hashed, err = t.hashed.Multiply(other.bases / gcd(t.bases, other.bases)); err != nil {
			return nil, fmt.Errorf("no table has a multiple of both %d and %d slots: %w", t.bases, other.bases, err)
		}
		for slot := range d.hashed.Len() {
			d.leaders = append(d.leaders, t.leaders[slot%t.bases])
		}
	} else {
		d.starts = merged(d.starts, other.starts())
		for _, start := range d.starts {
			d.leaders = append(d.leaders, t.ranged.Locate(start))
		}
	}
	d.pins = merged(t.pins, other.pins)
	for _, pin := range d.pins {
		d.leaders = append(d.leaders, t.layout.Locate(pin))
	}
	return d.build()
}

func merged(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// Cut returns t with the partitions of shape, which must place every key as t
// does. A partition keeps the slot of one that began at the same key, or had the
// same position under a hash. The rest get new numbers.
func (t *Table) Cut(shape *Table, epoch uint64) (*Table, error) {
	d := shape.draft()
	d.nodes, d.dedicated, d.wrapped = t.layout.Nodes(), t.dedicated(), t.pinned != nil
	d.numbering = Numbering{Scheme: fmt.Sprintf("%s#%d", Origin(t.Scheme()), epoch), Len: t.Len()}
	for _, partition := range shape.forebears(t) {
		if partition >= 0 {
			d.numbering.Slots = append(d.numbering.Slots, t.slotAt(partition))
		} else {
			d.numbering.Slots = append(d.numbering.Slots, d.numbering.Len)
			d.numbering.Len++
		}
	}
	return d.build()
}

// forebears returns, for each partition, the one of old that it continues, or -1.
func (t *Table) forebears(old *Table) []int {
	forebears := slices.Repeat([]int{-1}, len(t.leaders))
	match := func(keys, oldKeys []string, first, oldFirst int) {
		for i, key := range keys {
			if j, found := slices.BinarySearch(oldKeys, key); found {
				forebears[first+i] = oldFirst + j
			}
		}
	}
	if t.hashed != nil {
		for slot := range min(t.bases, old.bases) {
			forebears[slot] = slot
		}
	}
	match(t.starts(), old.starts(), 0, 0)
	match(t.pins, old.pins, t.bases, old.bases)
	return forebears
}

// Origins returns, for each partition of t, the slot of coarse that holds its
// keys. t must have every boundary of coarse.
func (t *Table) Origins(coarse *Table) []int {
	origins := make([]int, 0, len(t.leaders))
	if t.hashed != nil {
		for slot := range t.bases {
			origins = append(origins, coarse.slotAt(slot%coarse.bases))
		}
	}
	for _, start := range t.starts() {
		origins = append(origins, coarse.slotAt(coarse.ranged.Index(start)))
	}
	for _, pin := range t.pins {
		origins = append(origins, coarse.Slot(pin))
	}
	return origins
}

// Split returns, in ascending order, the slots of t that have keys which next,
// a cut of t, puts in another slot.
func (t *Table) Split(next *Table) ([]int, error) {
	fine, err := t.Refine(next)
	if err != nil {
		return nil, err
	}
	var split []int
	after := fine.Origins(next)
	for partition, before := range fine.Origins(t) {
		if before != after[partition] {
			split = append(split, before)
		}
	}
	slices.Sort(split)
	return slices.Compact(split), nil
}
