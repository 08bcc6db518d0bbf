package transfer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

const (
	countedRows = 20_000 // a table with more is estimated
	estimates   = 200    // for each such table
	loadSamples = 25
)

// Measure implements [migrate.Measurer]. Load is the share of a moment in which a
// slot had a guarded call open. The server does not say for which key, so Busiest
// has only keys that are alone in their slot.
func (s *Store) Measure(ctx context.Context, scope migrate.Scope, top int) (migrate.Usage, error) {
	m := &measurement{scope: scope.Slots, top: top, slots: map[int]*share{}, keys: map[string]*share{}}
	err := s.db.Session(ctx, 0, func(c *mydb.Session) error {
		m.Session = c
		found, err := catalog.Read(c)
		if err != nil {
			return err
		}
		m.tables = slices.DeleteFunc(found.Of(sqlschema.Sharded), func(t *catalog.Table) bool { return t.Column(t.KeyName) == nil })
		for _, t := range m.tables {
			if err := m.table(t); err != nil {
				return err
			}
		}
		if top == 0 {
			return nil
		}
		return m.load()
	})
	if err != nil {
		return migrate.Usage{}, err
	}
	return m.usage(), nil
}

type measurement struct {
	*mydb.Session
	tables []*catalog.Table
	scope  []int
	top    int
	slots  map[int]*share
	keys   map[string]*share
}

type share struct{ rows, bytes, load float64 }

func shareOf[K comparable](shares map[K]*share, key K) *share {
	if shares[key] == nil {
		shares[key] = &share{}
	}
	return shares[key]
}

func (s *share) add(rows, width float64) { s.rows, s.bytes = s.rows+rows, s.bytes+rows*width }

func (m *measurement) table(t *catalog.Table) error {
	rows, width, err := m.size(t)
	switch {
	case err != nil:
		return err
	case m.top == 0 || !t.Indexed() || t.Adoption != catalog.Adopted:
		m.spread(m.scope, rows, width)
		return nil
	case rows > countedRows:
		return m.estimate(t, rows, width)
	}
	var slot int
	var key string
	return m.Each(fmt.Sprintf("SELECT %s, %s, count(*) FROM %s GROUP BY 1, 2", mydb.SlotColumn, t.Key(""), InSlots(m.scope).Of(t)), []any{&slot, &key, &rows}, func() {
		shareOf(m.slots, slot).add(rows, width)
		shareOf(m.keys, key).add(rows, width)
	})
}

// size returns the table's rows, and the bytes that one takes with its index entries.
func (m *measurement) size(t *catalog.Table) (rows, width float64, err error) {
	// The optimizer's count follows every write, and those of information_schema may be a day old.
	if rows, err = m.explain(t.String()); err != nil {
		return 0, 0, err
	}
	if rows <= mydb.PageSize {
		if err := m.Scan("SELECT count(*) FROM "+t.String(), &rows); err != nil {
			return 0, 0, err
		}
	}
	var known, bytes float64
	err = m.Scan(`SELECT coalesce(TABLE_ROWS, 0), coalesce(DATA_LENGTH + INDEX_LENGTH, 0) FROM information_schema.TABLES
		WHERE TABLE_SCHEMA = database() AND TABLE_NAME = _utf8mb4 `+mydb.HexLiteral(t.Name), &known, &bytes)
	if err != nil || known > countedRows/10 && bytes > known {
		return rows, bytes / max(known, 1), err
	}
	const overhead = 40 // of a row and its entry in the slots' index
	sum := mydb.JoinEach(t.Copied(), " + ", func(c *catalog.Column) string { return "coalesce(length(" + mydb.Quote(c.Name) + "), 0)" })
	err = m.Scan(fmt.Sprintf("SELECT coalesce(avg(size), 0) + %d FROM (SELECT %s AS size FROM %s LIMIT 200) sample", overhead, sum, t), &width)
	return rows, width, err
}

func (m *measurement) spread(slots []int, rows, width float64) {
	for _, slot := range slots {
		if rows > 0 {
			shareOf(m.slots, slot).add(rows/float64(len(slots)), width)
		}
	}
}

// explain returns the optimizer's estimate, which takes two descents of an index.
func (m *measurement) explain(from string) (float64, error) {
	explain := "EXPLAIN FORMAT = TRADITIONAL"
	if m.MariaDB {
		explain = "EXPLAIN"
	}
	rows, err := m.Conn.QueryContext(m.Ctx, explain+" SELECT 1 FROM "+from)
	if err != nil {
		return 0, err
	}
	defer func() { _ = rows.Close() }()
	names, err := rows.Columns()
	if err != nil || !rows.Next() {
		return 0, cmp.Or(err, rows.Err())
	}
	values, dest := mydb.RawRow(len(names))
	if err := rows.Scan(dest...); err != nil {
		return 0, err
	}
	estimate, _ := strconv.ParseFloat(string(values[slices.Index(names, "rows")]), 64) // null if no row can match
	return estimate, nil
}

// counted does not force the index, or MySQL would not trouble to estimate.
func counted(t *catalog.Table, condition string) string {
	return t.String() + " USE INDEX (" + mydb.SlotColumn + ") WHERE " + condition
}

type slotRange struct {
	slots []int
	rows  float64
}

// estimate keeps halving the stretch of slots that has most rows, and so finds the large ones.
func (m *measurement) estimate(t *catalog.Table, rows, width float64) error {
	stretches := []slotRange{{m.scope, rows}}
	heaviestFirst := func(a, b slotRange) int { return cmp.Compare(b.rows, a.rows) }
	for range estimates / 2 {
		i := slices.IndexFunc(stretches, func(s slotRange) bool { return len(s.slots) > 1 })
		if i < 0 {
			break
		}
		whole := stretches[i].slots
		halves := []slotRange{{slots: whole[:len(whole)/2]}, {slots: whole[len(whole)/2:]}}
		for j, half := range halves {
			var err error
			between := fmt.Sprintf("%s BETWEEN %d AND %d", mydb.SlotColumn, half.slots[0], half.slots[len(half.slots)-1])
			if halves[j].rows, err = m.explain(counted(t, between)); err != nil {
				return err
			}
		}
		stretches = slices.Replace(stretches, i, i+1, halves...)
		slices.SortFunc(stretches, heaviestFirst)
	}
	var sum float64
	for _, s := range stretches {
		sum += s.rows
	}
	for i, s := range stretches {
		m.spread(s.slots, s.rows*rows/max(sum, 1), width)
		if len(s.slots) == 1 && i < m.top {
			if err := m.estimateKeys(t, s.slots[0], s.rows*rows/max(sum, 1), width); err != nil {
				return err
			}
		}
	}
	return nil
}

// keysOf returns some of the keys of a slot.
func (m *measurement) keysOf(t *catalog.Table, slot, limit int) ([]string, error) {
	return mydb.List[string](m.Session, fmt.Sprintf("SELECT %s FROM (SELECT %s, %s FROM %s GROUP BY 1, 2 LIMIT %d) page",
		t.Key(""), mydb.SlotColumn, mydb.Quote(t.KeyName), Selection{mydb.Exactly(mydb.SlotColumn, []int{slot}), bySlot}.Of(t), limit))
}

// estimateKeys divides a slot's rows among its keys.
func (m *measurement) estimateKeys(t *catalog.Table, slot int, rows, width float64) error {
	keys, err := m.keysOf(t, slot, estimates)
	if err != nil {
		return err
	}
	whole, err := m.explain(counted(t, mydb.Exactly(mydb.SlotColumn, []int{slot})))
	if err != nil {
		return err
	}
	for _, key := range keys {
		part, err := m.explain(counted(t, mydb.Exactly(mydb.SlotColumn, []int{slot})+" AND "+t.WithKey(key)))
		if err != nil {
			return err
		}
		shareOf(m.keys, key).add(rows*min(part/max(whole, 1), 1), width)
	}
	return nil
}

// load looks several times at which gates are held. A call that comes meanwhile waits for one short statement.
func (m *measurement) load() error {
	const perStatement = 500
	open, err := mydb.List[int](m.Session, "SELECT DISTINCT slot FROM sharding_gates WHERE "+mydb.Among("slot", m.scope)+" ORDER BY slot")
	if err != nil {
		return err
	}
	for range loadSamples {
		for page := range slices.Chunk(open, perStatement) {
			free, err := mydb.List[int](m.Session, "SELECT slot FROM sharding_gates WHERE "+mydb.Among("slot", page)+" ORDER BY slot FOR UPDATE SKIP LOCKED")
			if err != nil {
				return err
			}
			for _, slot := range page {
				if _, ok := slices.BinarySearch(free, slot); !ok {
					shareOf(m.slots, slot).load += 1.0 / loadSamples
				}
			}
		}
		if err := retry.Sleep(m.Ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
	return m.busiestKeys()
}

func (m *measurement) busiestKeys() error {
	for _, slot := range ranked(m.slots, m.top, func(s *share) float64 { return s.load }) {
		var keys []string
		for _, t := range m.tables {
			if !t.Indexed() {
				continue
			}
			found, err := m.keysOf(t, slot, 2)
			if err != nil {
				return err
			}
			keys = append(keys, found...)
		}
		if slices.Sort(keys); len(slices.Compact(keys)) == 1 {
			shareOf(m.keys, keys[0]).load = m.slots[slot].load
		}
	}
	return nil
}

// ranked returns the first few of those that have any weight, heaviest first.
func ranked[K cmp.Ordered](shares map[K]*share, top int, weight func(*share) float64) []K {
	keys := slices.DeleteFunc(slices.Collect(maps.Keys(shares)), func(key K) bool { return weight(shares[key]) == 0 })
	slices.SortFunc(keys, func(a, b K) int { return cmp.Or(cmp.Compare(weight(shares[b]), weight(shares[a])), cmp.Compare(a, b)) })
	return keys[:min(top, len(keys))]
}

func (m *measurement) usage() (usage migrate.Usage) {
	// Each takes what rounding left of those before it, so that many small shares still add up.
	var rows, bytes float64
	for _, slot := range slices.Sorted(maps.Keys(m.slots)) {
		s := m.slots[slot]
		usage.Slots = append(usage.Slots, migrate.SlotUsage{Slot: slot, Rows: carry(&rows, s.rows), Bytes: carry(&bytes, s.bytes), Load: s.load})
	}
	top := func(weight func(*share) float64) (keys []migrate.KeyUsage) {
		for _, key := range ranked(m.keys, m.top, weight) {
			s := m.keys[key]
			keys = append(keys, migrate.KeyUsage{Key: key, Rows: int64(s.rows), Bytes: int64(s.bytes), Load: s.load})
		}
		return keys
	}
	usage.Largest, usage.Busiest = top(func(s *share) float64 { return s.bytes }), top(func(s *share) float64 { return s.load })
	return usage
}

func carry(sum *float64, part float64) int64 {
	before := math.Round(*sum)
	*sum += part
	return int64(math.Round(*sum) - before)
}
