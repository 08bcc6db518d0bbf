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
	"github.com/sharding/sharding/migrate"
)

const (
	countedRows = 20_000  // a table with more is estimated
	estimates   = 200     // for each such table
	listedKeys  = 100_000 // of each such table
	loadSamples = 25
)

// Measure implements [migrate.Measurer]. Load is the share of a moment in which a
// slot had a guarded call open. The server does not say for which key, so Busiest
// has only keys that are alone in their slot.
func (s *Store) Measure(ctx context.Context, scope migrate.Scope, top int) (migrate.Usage, error) {
	m := &measurement{scope: scope.Slots, keyspace: scope.Keyspace, top: top, slots: map[int]*share{}, keys: map[string]*share{}}
	err := s.db.Session(ctx, 0, func(c *mydb.Session) error {
		m.Session = c
		found, err := catalog.Read(c)
		if err != nil {
			return err
		}
		m.tables = slices.DeleteFunc(found.Moving(), func(t *catalog.Table) bool { return t.Sharded() && t.Column(t.KeyName) == nil })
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
	tables   []*catalog.Table
	scope    []int
	keyspace migrate.Keyspace
	top      int
	slots    map[int]*share
	keys     map[string]*share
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
	case t.Global():
		if slot := m.keyspace.Slot(migrate.GlobalKey); slices.Contains(m.scope, slot) {
			m.spread([]int{slot}, rows, width)
		}
		return nil
	case m.top == 0:
		m.spread(m.scope, rows, width)
		return nil
	case rows > countedRows && t.KeyIndex() != "":
		return m.estimate(t, rows, width)
	}
	// Without an index, the first rows of a large table stand for all.
	var key string
	var count float64
	scale, limit := max(rows/(2*countedRows), 1), 2*countedRows
	return m.Each(fmt.Sprintf("SELECT %s, count(*) FROM (SELECT %s FROM %s WHERE %[2]s IS NOT NULL LIMIT %[4]d) sample GROUP BY 1", t.Key(""), mydb.Quote(t.KeyName), t, limit),
		[]any{&key, &count}, func() { m.add(key, count*scale, width) })
}

// add counts a key's rows, unless they are of a slot that is not being measured.
func (m *measurement) add(key string, rows, width float64) {
	slot := m.keyspace.Slot(key)
	if _, ok := slices.BinarySearch(m.scope, slot); ok {
		shareOf(m.slots, slot).add(rows, width)
		shareOf(m.keys, key).add(rows, width)
	}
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
	const overhead = 40 // of a row and its entry in an index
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

type keyRange struct {
	keys []string
	rows float64
}

// estimate keeps halving the stretch of keys that has most rows, and so finds the large ones.
// Of a table with very many keys it lists only the first, and spreads the other rows evenly.
func (m *measurement) estimate(t *catalog.Table, rows, width float64) error {
	var keys []string
	for page, err := range t.KeyColumn().Pages(func(query string) ([]string, error) { return mydb.List[string](m.Session, query) }) {
		if err != nil {
			return err
		}
		if keys = append(keys, page...); len(keys) >= listedKeys {
			break
		}
	}
	if len(keys) == 0 {
		return nil
	}
	stretch := func(keys []string) (s keyRange, err error) {
		first, _ := t.Form.Value(keys[0])
		last, _ := t.Form.Value(keys[len(keys)-1])
		// It does not force the index, or MySQL would not trouble to estimate.
		s.keys = keys
		s.rows, err = m.explain(fmt.Sprintf("%s USE INDEX (%s) WHERE %s BETWEEN %s AND %s", t, mydb.Quote(t.KeyIndex()), mydb.Quote(t.KeyName), first, last))
		return s, err
	}
	stretches := []keyRange{{keys, rows}}
	for range estimates / 2 {
		i := slices.IndexFunc(stretches, func(s keyRange) bool { return len(s.keys) > 1 })
		if i < 0 {
			break
		}
		whole := stretches[i].keys
		lower, err := stretch(whole[:len(whole)/2])
		if err != nil {
			return err
		}
		upper, err := stretch(whole[len(whole)/2:])
		if err != nil {
			return err
		}
		stretches = slices.Replace(stretches, i, i+1, lower, upper)
		slices.SortFunc(stretches, func(a, b keyRange) int { return cmp.Compare(b.rows, a.rows) })
	}
	var sum float64
	for _, s := range stretches {
		sum += s.rows
	}
	if len(keys) >= listedKeys && sum < rows {
		m.spread(m.scope, rows-sum, width)
		rows = sum
	}
	for _, s := range stretches {
		for _, key := range s.keys {
			m.add(key, s.rows*rows/max(sum, 1)/float64(len(s.keys)), width)
		}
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
	bySlot := map[int][]string{}
	for key := range m.keys {
		slot := m.keyspace.Slot(key)
		bySlot[slot] = append(bySlot[slot], key)
	}
	for slot, keys := range bySlot {
		if len(keys) == 1 {
			m.keys[keys[0]].load = m.slots[slot].load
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
