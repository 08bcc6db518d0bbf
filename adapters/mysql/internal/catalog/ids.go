package catalog

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/internal/sqlschema"
)

// Clients take the IDs of one INSERT to be consecutive, so nodes take turns at blocks of IDs and
// not at single ones. Whose turn a block is follows from its place alone. A node can therefore go on
// to a higher block without asking any other, as it must before it imports higher IDs: InnoDB
// would continue after those. Users' rows and triggers hold these numbers, so they never change.

// A zone is a range of IDs whose blocks have one size.
type zone struct {
	start, block uint64
	series       int
}

var (
	smallBlocks = zone{0, 1 << 23, SmallSeries} // which fit an INT
	largeBlocks = zone{1 << 32, 1 << 30, MostSeries}
)

// How many nodes can ever join: with an ID in an INT, and with any.
const (
	SmallSeries = 16
	MostSeries  = 4096
)

// usable is how many eighths of a block a node uses before it looks for the next.
const usable = 7

// first returns the start of the series' first block above the one that has id, which is in the zone.
func (z zone) first(series int, id uint64) uint64 {
	n, s := uint64(z.series), uint64(series)
	return z.start + (((id-z.start)/z.block+n-s)/n*n+s)*z.block
}

func (z zone) owns(series int, id uint64) bool {
	eighth := (id - z.start) / (z.block / 8) % uint64(8*z.series)
	return int(eighth/8) == series && eighth%8 < usable
}

// NextID returns the lowest ID from floor on at which a series may go on, or false if there is none.
func NextID(series int, floor uint64) (uint64, bool) {
	if floor < largeBlocks.start {
		if smallBlocks.owns(series, floor) {
			return floor, true
		}
		if next := smallBlocks.first(series, floor); series < smallBlocks.series && next < largeBlocks.start {
			return next, true
		}
		floor = largeBlocks.start
	}
	if largeBlocks.owns(series, floor) {
		return floor, true
	}
	next := largeBlocks.first(series, floor)
	return next, next > floor
}

// An idLimit is what bounds the IDs of a table.
type idLimit struct {
	most uint64
	// wide says that no column that might hold one is narrow, so that nothing is won by small blocks.
	wide bool
}

// ID returns the AUTO_INCREMENT column of a sharded table, unless that is its key.
func (t *Table) ID() *Column {
	return mydb.First(t.Columns, func(c *Column) bool { return t.Sharded() && c.autoIncrement && c.Name != t.KeyName })
}

// GlobalIDs returns the highest value of a global table's AUTO_INCREMENT column, or 0 if it has none.
func (t *Table) GlobalIDs() uint64 {
	if c := mydb.First(t.Columns, func(c *Column) bool { return t.Global() && c.autoIncrement }); c != nil {
		return c.most()
	}
	return 0
}

// NeedsOwnIDs reports whether a row could not move if two nodes gave out one ID.
func (t *Table) NeedsOwnIDs() bool {
	id := t.ID()
	return id != nil && slices.ContainsFunc(t.sharedIndexes(), func(i *Index) bool { return slices.Contains(i.Columns, id.Name) })
}

// WithIDs returns the tables that have an [Table.ID].
func (c *Catalog) WithIDs() []*Table {
	return slices.DeleteFunc(c.Of(sqlschema.Sharded), func(t *Table) bool { return t.ID() == nil })
}

func (c *Column) most() uint64 {
	bits := map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32}[c.DataType]
	if bits == 0 {
		bits = 64
	}
	if !strings.Contains(c.FullType, "unsigned") {
		bits--
	}
	return math.MaxUint64 >> (64 - bits)
}

// mayHoldID reports whether a column is narrow and named like an ID, and no foreign key says whose it holds.
func (t *Table) mayHoldID(c *Column) bool {
	return c.Narrow() && !c.autoIncrement && c.Name != t.KeyName && strings.HasSuffix(strings.ToLower(c.Name), "id") &&
		!slices.ContainsFunc(t.Parents, func(r *ForeignKey) bool { return slices.Contains(r.Columns, c.Name) })
}

// Narrow reports whether it is an integer of less than 64 bits.
func (c *Column) Narrow() bool { return c.Integer() && c.DataType != "bigint" }

// NarrowHolders returns the narrow columns that hold the table's IDs, its own included. all is the catalog's Generic.
func (t *Table) NarrowHolders(all sqlschema.Database) []sqlschema.Place {
	ids := []sqlschema.Place{{Table: t.String(), Column: t.ID().Name}}
	for _, c := range t.Columns {
		if t.mayHoldID(c) && strings.Contains(strings.ToLower(c.Name), "parent") {
			ids = append(ids, sqlschema.Place{Table: t.String(), Column: c.Name})
		}
	}
	return slices.DeleteFunc(all.Holders(ids), func(p sqlschema.Place) bool { return !t.catalog.Quoted(p.Table).Column(p.Column).Narrow() })
}

func (c *Catalog) findIDLimits() map[*Table]idLimit {
	// A foreign key's columns have one type, so only a column with none can be narrower than the ID.
	var loose []sqlschema.Table
	for _, t := range c.Tables {
		described := sqlschema.Table{Name: t.Name, Quoted: t.String()}
		for _, column := range t.Columns {
			if t.mayHoldID(column) {
				described.Columns = append(described.Columns, sqlschema.Column{Name: column.Name})
			}
		}
		if len(described.Columns) > 0 {
			loose = append(loose, described)
		}
	}
	limits := map[*Table]idLimit{}
	for _, t := range c.WithIDs() {
		most := t.ID().most()
		for _, p := range t.NarrowHolders(sqlschema.Database{Tables: slices.Concat([]sqlschema.Table{{Name: t.Name, Quoted: t.String()}}, loose)}) {
			most = min(most, c.Quoted(p.Table).Column(p.Column).most())
		}
		limits[t] = idLimit{most, len(loose) == 0 && most >= math.MaxInt64}
	}
	return limits
}

// NextID is the function of that name, unless a column would be too narrow for the block.
func (t *Table) NextID(series int, floor uint64) (uint64, bool) {
	next, ok := NextID(series, floor)
	return next, ok && next < t.catalog.idLimits[t].most && t.catalog.idLimits[t].most >= math.MaxInt32
}

// HasRoom reports whether a series could take a few more blocks after the one that has floor.
func (t *Table) HasRoom(series int, floor uint64) bool {
	const spare = 2 << 27 // two turns at small blocks
	_, ok := t.NextID(series, min(floor, math.MaxUint64-spare)+spare)
	return ok
}

// An idGuard is the parts of the triggers that keep generated IDs in the node's blocks.
type idGuard struct{ before, quick, check string }

func (t *Table) idGuard() idGuard {
	node := t.catalog.Node
	if !node.IDsRaised || !t.NeedsOwnIDs() {
		return idGuard{}
	}
	id, series, limit := "NEW."+mydb.Quote(t.ID().Name), node.Series.V, t.catalog.idLimits[t]
	generated := fmt.Sprintf("@sharding_generated_%x", xxhash.Sum64String(t.Name))
	eighth := fmt.Sprintf("if(%[1]s < %[2]d, %[1]s >> 20 & 127, (%[1]s - %[2]d) >> 27 & 32767)", id, largeBlocks.start)
	first := func(z zone, id string) string {
		return fmt.Sprintf("%d + (((%s - %[1]d) DIV %[3]d + %[4]d) DIV %[5]d * %[5]d + %[6]d) * %[3]d", z.start, id, z.block, z.series-series, z.series, series)
	}
	firstLarge, _ := NextID(series, largeBlocks.start)
	low := fmt.Sprint(firstLarge)
	if !limit.wide && series < smallBlocks.series {
		low = fmt.Sprintf("if(%[1]s < %[2]d, %[1]s, %[3]d)", first(smallBlocks, id), largeBlocks.start, firstLarge)
	}
	return idGuard{
		before: fmt.Sprintf("SET %s = coalesce(%s, 0) = 0;\n", generated, id),
		quick:  fmt.Sprintf(" AND %s BETWEEN %d AND %d", eighth, 8*series, 8*series+usable-1),
		// In a block's last part only some calls try for the next, since that may keep one waiting.
		check: fmt.Sprintf(`IF %[1]s AND (%[2]s >> 3 <> %[3]d OR %[2]s & 7 >= %[4]d AND %[5]s %% 4096 < 8) THEN
SET @sharding_next_id = if(%[5]s < %[6]d, %[7]s, %[8]s), @sharding_spent = if(@sharding_next_id < %[9]d, %[10]s, NULL);
IF %[2]s >> 3 <> %[3]d THEN
SIGNAL SQLSTATE 'SH009' SET MESSAGE_TEXT = 'the table is past the end of this node''s block of IDs; try again, and if that fails, check the cluster';
END IF;
END IF;
`, generated, "("+eighth+")", series, usable, id, largeBlocks.start, low, first(largeBlocks, id), limit.most, mydb.HexLiteral(t.Name)),
	}
}

var randomID = regexp.MustCompile(`(?i)^\(*(uuid_to_bin\(|unhex\(replace\()?(uuid|sys_guid|uuid_v[47])\(\)`)

// givesDistinct reports whether the server fills a column with values that no other node gives out.
func (t *Table) givesDistinct(c *Column) bool {
	return c.autoIncrement || c.DataType == "uuid" || randomID.MatchString(c.fallback) || t.sequenceOf(c) != ""
}

// sequenceOf returns the sequence of this database that a column's default uses, or "".
func (t *Table) sequenceOf(c *Column) string {
	if !sqltext.Mentions(c.fallback, "nextval") {
		return ""
	}
	fallback := t.catalog.Unqualify(c.fallback)
	for _, use := range sqltext.DirectUses(fallback) {
		if slices.Contains(t.catalog.Sequences, use.Name()) {
			return use.Name()
		}
	}
	return ""
}

// SequenceStep returns the increment with which nodes take turns at a sequence. Nobody counts on a
// sequence's values being consecutive. It is small if a column that the sequence fills is narrow.
func (c *Catalog) SequenceStep(sequence string) int {
	for _, t := range c.Tables {
		if slices.ContainsFunc(t.Columns, func(column *Column) bool {
			return column.Narrow() && t.sequenceOf(column) == sequence
		}) {
			return smallBlocks.series
		}
	}
	return MostSeries
}

// ReadCounters returns the next AUTO_INCREMENT value of one table, or with "" of each.
func ReadCounters(c *mydb.Session, table string) (map[string]uint64, error) {
	query := `SELECT TABLE_NAME, AUTO_INCREMENT FROM information_schema.TABLES WHERE TABLE_SCHEMA = database() AND AUTO_INCREMENT > 0`
	if table != "" {
		query += " AND TABLE_NAME = " + mydb.TextLiteral(table)
	}
	byTable := map[string]uint64{}
	var name string
	var next uint64
	return byTable, c.Each(query, []any{&name, &next}, func() { byTable[name] = next })
}

// FirstOwnID returns where the node's series goes on in a table that is yet to be declared, or false if that has no room for it.
func (t *Table) FirstOwnID(floor uint64) (uint64, bool) {
	id := mydb.First(t.Columns, func(c *Column) bool { return c.autoIncrement })
	next, ok := NextID(t.catalog.Node.Series.V, max(floor, 1))
	return next, ok && id != nil && t.catalog.Node.IDsRaised && id.most() >= max(next, math.MaxInt32)
}
