package topology

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/document"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/internal/runs"
)

// The saved types are frozen. A document with "fencing" is format 2, and one
// without, which serves for routing alone, is format 1.
type savedDocument struct {
	Format  int             `json:"format"`
	Version uint64          `json:"version"`
	Moves   []savedMove     `json:"moves,omitempty"`
	Layout  json.RawMessage `json:"layout"`
	Salts   json.RawMessage `json:"salts,omitempty"`
	Fencing *savedFencing   `json:"fencing,omitempty"`
}

type savedFencing struct {
	Epochs    map[string]uint64 `json:"epochs,omitempty"`
	Numbering *savedNumbering   `json:"numbering,omitempty"`
	Cut       *savedCut         `json:"cut,omitempty"`
}

type savedNumbering struct {
	Scheme string `json:"scheme"`
	Len    int    `json:"len"`
	Slots  string `json:"slots"`
}

type savedCut struct {
	Epoch     uint64          `json:"epoch"`
	Layout    json.RawMessage `json:"layout"`
	Numbering *savedNumbering `json:"numbering,omitempty"`
}

type savedMove struct {
	Epoch uint64 `json:"epoch"`
	Slots string `json:"slots"` // inclusive runs: "0-99,200"
	From  string `json:"from"`
	To    string `json:"to"`
	Phase Phase  `json:"phase"`
}

// MarshalJSON writes the document for [Unmarshal], or refuses it with
// [ErrInvalid].
func (d Document) MarshalJSON() (data []byte, err error) {
	if err := d.validate(); err != nil {
		return nil, err
	}
	saved := savedDocument{Format: 1, Version: d.Version}
	if d.Fencing != nil {
		saved.Format = 2
		if saved.Fencing, err = saveFencing(d.Fencing.open()); err != nil {
			return nil, invalidDocument(err)
		}
	}
	if saved.Layout, err = d.Layout.MarshalJSON(); err != nil {
		return nil, invalidDocument(err)
	}
	if d.Salts != nil {
		if saved.Salts, err = d.Salts.MarshalJSON(); err != nil {
			return nil, invalidDocument(err)
		}
	}
	for _, m := range d.Moves {
		saved.Moves = append(saved.Moves, savedMove{m.Epoch, runs.Of(m.Slots).String(), m.From, m.To, m.Phase})
	}
	return json.Marshal(saved)
}

// Unmarshal reads what [Document.MarshalJSON] wrote; a [Store] of your own needs
// just these two. The options are those of [sharding.Unmarshal], for a layout
// with a custom hash. Its errors wrap [ErrInvalid].
func Unmarshal(data []byte, opts ...sharding.Option) (Document, error) {
	var saved savedDocument
	err := document.CheckFormat(data, 2)
	if err == nil {
		err = document.Decode(data, &saved)
	}
	if err == nil && (saved.Format == 2) != (saved.Fencing != nil) {
		err = errors.New(`a document has "fencing" if, and only if, its format is 2`)
	}
	if err != nil {
		return Document{}, invalidDocument(err)
	}
	doc := Document{Version: saved.Version, Salts: sharding.NewSalts()}
	if present(saved.Layout) {
		if doc.Layout, err = sharding.Unmarshal(onOwnLine(data, saved.Layout), opts...); err != nil {
			return Document{}, invalidDocument(fmt.Errorf("layout: %w", err))
		}
	}
	if present(saved.Salts) {
		if err := doc.Salts.UnmarshalJSON(onOwnLine(data, saved.Salts)); err != nil {
			return Document{}, invalidDocument(err)
		}
	}
	if saved.Fencing != nil && doc.Layout != nil {
		if doc.Fencing, err = saved.Fencing.load(doc.Layout, data, opts); err != nil {
			return Document{}, invalidDocument(fmt.Errorf("fencing: %w", err))
		}
	}
	count := doc.slotCount()
	room := count
	for i, m := range saved.Moves {
		slots, err := parseRuns(m.Slots, count, room)
		if err != nil {
			return Document{}, moveError(i, err)
		}
		room -= len(slots)
		doc.Moves = append(doc.Moves, Move{m.Epoch, slots, m.From, m.To, Phase(strings.ToLower(string(m.Phase)))})
	}
	if err := doc.validate(); err != nil {
		return Document{}, err
	}
	return doc, nil
}

func saveFencing(f *keyspace.Fencing) (saved *savedFencing, err error) {
	saved = &savedFencing{Epochs: f.Epochs, Numbering: saveNumbering(f.Numbering())}
	if f.Cut != nil {
		saved.Cut = &savedCut{Epoch: f.Cut.Epoch, Numbering: saveNumbering(f.Cut.Before.Numbering())}
		saved.Cut.Layout, err = f.Cut.Before.Layout().MarshalJSON()
	}
	return saved, err
}

func (s *savedFencing) load(layout sharding.Rebalancer, whole []byte, opts []sharding.Option) (_ *Fencing, err error) {
	f := keyspace.Fencing{Epochs: s.Epochs}
	if f.Numbered, err = s.Numbering.table(layout); err != nil || s.Cut == nil {
		return seal(f), err
	}
	f.Cut = &keyspace.Cut{Epoch: s.Cut.Epoch}
	if layout, err = sharding.Unmarshal(onOwnLine(whole, s.Cut.Layout), opts...); err == nil {
		f.Cut.Before, err = s.Cut.Numbering.table(layout)
	}
	if err != nil {
		return nil, fmt.Errorf("the layout before the cut: %w", err)
	}
	return seal(f), nil
}

func saveNumbering(n keyspace.Numbering) *savedNumbering {
	if n.Scheme == "" {
		return nil
	}
	return &savedNumbering{n.Scheme, n.Len, runs.Of(n.Slots).String()}
}

func (s *savedNumbering) table(layout sharding.Rebalancer) (*keyspace.Table, error) {
	if s == nil {
		return keyspace.New(layout, keyspace.Numbering{})
	}
	if err := keyspace.CheckLen(s.Len); err != nil { // before the runs are expanded
		return nil, err
	}
	slots, err := parseRuns(s.Slots, s.Len, s.Len)
	if err != nil {
		return nil, err
	}
	return keyspace.New(layout, keyspace.Numbering{Scheme: s.Scheme, Len: s.Len, Slots: slots})
}

func invalidDocument(err error) error {
	return fmt.Errorf("%w document: %w", ErrInvalid, err)
}

func present(field json.RawMessage) bool {
	return field != nil && string(field) != "null"
}

// onOwnLine pads a part of whole with the lines before it, so that its errors
// give line numbers of the whole.
func onOwnLine(whole, part []byte) []byte {
	before, _, _ := bytes.Cut(whole, part)
	return append(bytes.Repeat([]byte("\n"), bytes.Count(before, []byte("\n"))), part...)
}

// parseRuns expands at most room slots, so that a short text cannot ask for
// more memory than the layout takes.
func parseRuns(text string, count, room int) ([]int, error) {
	if count == 0 {
		return nil, errors.New("the layout has no slots")
	}
	list, err := runs.Parse(text, count)
	if err != nil {
		return nil, err
	}
	var slots []int
	for _, run := range list {
		if run.Last-run.First >= room-len(slots) {
			return nil, errors.New("slots overlap: more are listed than the layout has")
		}
		for slot := run.First; slot <= run.Last; slot++ {
			slots = append(slots, slot)
		}
	}
	return slots, nil
}
