package cache

import (
	"bytes"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
)

const (
	recordFormat = 1
	maxPlanBytes = 64 << 20
)

func recordKey(name string) string { return "~" + name }

// A record is one server's copy of the plan.
type record struct {
	Format int    `json:"format"`
	ID     uint64 `json:"id"`            // random, and new each time that the record is lost
	Run    string `json:"run,omitempty"` // of the server that stored it
	// Complete says that it knows all that a lost record before it had promised to.
	Complete bool   `json:"complete"`
	Packed   []byte `json:"plan,omitempty"` // compressed, since its lists are much alike

	plan   *plan
	stored []byte
}

// blankRecord returns the record for a server that has none.
func blankRecord(run string) *record {
	return (&record{ID: rand.Uint64(), Run: run}).with(noPlan, nil, false)
}

var noPlan = new(plan).sealed()

// run identifies the server's contents. A server that cannot name its process
// comes back empty, and so with another record.
func (r *record) run() string {
	if r.Run != "" {
		return r.Run
	}
	return fmt.Sprintf("%x", r.ID)
}

// with returns the record that holds p in r's place.
func (r *record) with(p *plan, packed []byte, complete bool) *record {
	next := &record{Format: recordFormat, ID: r.ID, Run: r.Run, Complete: complete, Packed: packed, plan: p}
	next.stored, _ = json.Marshal(next) // no field can fail
	return next
}

var compressors = sync.Pool{New: func() any { return zlib.NewWriter(nil) }}

func pack(p *plan) []byte {
	var packed bytes.Buffer
	w := compressors.Get().(*zlib.Writer)
	defer compressors.Put(w)
	w.Reset(&packed)
	_, _ = w.Write(p.text) // a Buffer does not fail
	_ = w.Close()
	return packed.Bytes()
}

// parseRecord returns nil for anything that is not a record, and an error for
// one that a later release wrote, which must be left alone.
func parseRecord(stored []byte, plans *planCache) (*record, error) {
	r := &record{stored: stored}
	damaged := json.Unmarshal(stored, r) != nil || r.Format < 1
	if r.Format > recordFormat {
		return nil, fmt.Errorf("its record has format %d, and this release knows %d: upgrade", r.Format, recordFormat)
	}
	if r.plan = plans.unpack(r.Packed); damaged || r.plan == nil {
		return nil, nil
	}
	return r, nil
}

// A planCache has the plans that were unpacked last, since most servers have the same.
type planCache struct {
	mu    sync.Mutex
	plans map[string]*plan
}

func (c *planCache) unpack(packed []byte) *plan {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, found := c.plans[string(packed)]
	if !found {
		if c.plans == nil || len(c.plans) >= 8 {
			c.plans = map[string]*plan{}
		}
		p = unpack(packed)
		c.plans[string(packed)] = p
	}
	return p
}

func unpack(packed []byte) *plan {
	if len(packed) == 0 {
		return noPlan
	}
	reader, err := zlib.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil
	}
	text, err := io.ReadAll(io.LimitReader(reader, maxPlanBytes))
	p := new(plan)
	if err != nil || json.Unmarshal(text, p) != nil {
		return nil
	}
	return p.sealed()
}
