package mysql_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/seeded"
)

// awkward has, for each type, values that a careless copy changes.
func awkward(mariaDB bool) map[string][]string {
	members := make([]string, 64)
	for i := range members {
		members[i] = fmt.Sprintf("'m%d'", i)
	}
	types := map[string][]string{
		"tinyint": {"-128"}, "bigint": {"-9223372036854775808"}, "bigint unsigned": {"18446744073709551615"}, "int(5) zerofill": {"42"},
		"decimal(65, 30)": {"-12345678901234567890123456789012345.123456789012345678901234567891", "0"},
		"float":           {"1.2345678", "16777215", "3.402823466e38", "1e-45", "-0e0"},
		"float(7, 2)":     {"12345.67"}, "double(20, 3)": {"0.1e0 + 0.2e0"},
		"double": {"0.1e0 + 0.2e0", "1.7976931348623157e308", "4.9e-324", "-0e0", "1e15"},
		"bit(1)": {"1"}, "bit(64)": {"18446744073709551615", "39"}, "year": {"0", "2000", "2155"},
		"enum('2', '1', '')": {"'1'", "''", "'no such'"}, "set(" + strings.Join(members, ",") + ")": {"'m0,m63'", "''"},
		"date": {"'0000-00-00'", "'2024-00-00'", "'2024-02-31'"}, "datetime(6)": {"'9999-12-31 23:59:59.999999'", "'2024-03-10 02:30:00'"},
		"time(6)":                              {"'-838:59:59'", "'-00:00:00.000001'"},
		"timestamp(6) NULL":                    {"'2024-11-03 05:30:00.5'", "'2024-11-03 06:30:00.5'", "0"}, // one hour, repeated in New York
		"char(5)":                              {"' a'", "''"},
		"varchar(20) CHARSET latin1":           {"_latin1 X'81e9ff'"},
		"varchar(20) CHARSET sjis":             {"_sjis X'955c'"}, // whose second byte is a backslash
		"varchar(20) CHARSET utf16":            {"_utf16 X'0027005cd83dde00'"},
		"text CHARSET utf8mb4":                 {`'😀 ''?'' \\ \0 \Z \r\n  '`},
		"binary(4)":                            {"X'00ff'"},
		"longblob":                             {"X'e25c27e227f05c00'", "''", "repeat(X'275c', 700000)"},
		"point":                                {"point(0.1e0 + 0.2e0, -1e-300)"},
		"geometry":                             {"st_geomfromtext('POLYGON((0 0,1 0,1 1,0 0))', 4326)"},
		"json":                                 {`'{"a": [1, 2.5, "é\\n", null], "big": 18446744073709551615}'`, `'null'`, `'""'`, `'1.0'`},
		"int DEFAULT (org + 1)":                {"7"},
		"int INVISIBLE":                        {"7"},
		"datetime ON UPDATE CURRENT_TIMESTAMP": {"'2001-01-01'"},
	}
	if mariaDB {
		types["uuid"], types["inet6"] = []string{"uuid()"}, []string{"'::ffff:1.2.3.4'"}
	}
	return types
}

func TestEveryTypeArrivesBitForBit(t *testing.T) {
	onBoth(t, func(h host) {
		t := h.T
		ddl := `CREATE TABLE t (org int, id bigint AUTO_INCREMENT, twice bigint AS (org * 2) STORED, half int AS (org / 2), PRIMARY KEY (id, org)`
		inserts := []string{`SET @mode = @@sql_mode, sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO', time_zone = '+00:00'`}
		compared := "id, twice, half"
		for definition, values := range awkward(h.mariaDB()) {
			name := fmt.Sprint("c", len(inserts))
			ddl += ", " + name + " " + definition
			compared += fmt.Sprintf(", sha2(CAST(%s AS BINARY), 256)", name)
			if strings.HasPrefix(definition, "float") || strings.HasPrefix(definition, "double") {
				compared += fmt.Sprintf(", CAST(%s AS DOUBLE)", name)
			} else if strings.HasPrefix(definition, "enum") || strings.HasPrefix(definition, "timestamp") {
				compared += ", " + name + " + 0"
			}
			for _, value := range values {
				inserts = append(inserts, fmt.Sprintf(`INSERT INTO t (org, id, %s) VALUES (1, @first + %d, %s)`, name, len(inserts)-1, value))
			}
		}
		inserts = append(inserts, `SET sql_mode = @mode, time_zone = DEFAULT`)
		c := h.cluster(ddl+`) DEFAULT CHARSET utf8mb4`, mysql.Table{Name: "t", Key: "org", Unconfined: true}) // so that a call can name the invisible column
		for _, d := range c.nodes {                                                                           // the driver must decode nothing, whatever it is told
			d.store = must(mysql.NewStore(t.Context(), h.connect(d.dsn()+"?parseTime=true&loc=Local&charset=latin1&sql_mode='ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES'"), volatileStore))
			d.db.SetMaxOpenConns(1)
			d.exec(`SET time_zone = '+00:00'`)
		}
		var want []string
		c.do("1", append([]string{`SET @first = 0`}, inserts...)...)
		require.NoError(t, c.moveWhile(func() {
			c.do("1", append([]string{`SET @first = 1000`}, inserts...)...)
			want = c.a.rows(`SELECT ` + compared + ` FROM t`)
		}))
		require.Len(t, want, 2*(len(inserts)-2))
		require.Equal(t, want, c.b.rows(`SELECT `+compared+` FROM t`))
	})
}

func TestEveryTypeOfPrimaryKeyMarksItsRow(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.cluster(`CREATE TABLE t (org int, a decimal(6, 2), b varchar(9) CHARSET latin1, c binary(2), d datetime(3), e enum('y', 'x'), f bit(9), g year,
			h varchar(3), i timestamp DEFAULT now(), j float, v int, PRIMARY KEY (org, a, b, c, d, e, f, g, h, i, j))`, byOrg("t")...)
		c.do("1", `INSERT INTO t VALUES (1, -1.5, 'é,', X'00', '2024-01-01 00:00:00.5', 'x', 257, 0, '', now(), 0.1, 0)`)
		require.NoError(h, c.moveWhile(func() { c.do("1", `SET time_zone = '+05:00'`, `UPDATE t SET v = 1`, `SET time_zone = DEFAULT`) }))
		assert.Equal(h, "1", c.b.value(`SELECT v FROM t`))
	})
}

func TestJSONKeepsItsNumbersOrIsRefused(t *testing.T) {
	onBoth(t, func(h host) {
		if h.mariaDB() {
			h.Skip("its JSON is text")
		}
		c := h.cluster(`CREATE TABLE t (org int, id int, doc json, PRIMARY KEY (org, id))`, byOrg("t")...)
		random := seeded.Rand(h.T)
		var rows []string
		for id := range 500 {
			double := func() float64 { return random.NormFloat64() * math.Pow10(random.IntN(60)-30) }
			rows = append(rows, fmt.Sprintf(`(1, %d, json_object('a"<é>.\\ *', json_array(%.17e, json_object('', %.17e)), 'short', %.3e)), (1, -%[1]d - 1, CAST(%.17[2]e AS JSON))`,
				id, double(), double(), double()))
		}
		// Text would make the first of these signed, and the second unsigned.
		const small, large = "CAST(7 AS UNSIGNED)", "5000000000"
		var nested func(depth int) string
		nested = func(depth int) string {
			if depth == 0 || random.IntN(4) == 0 {
				return []string{small, large, "7", "-7", "CAST(5000000000 AS UNSIGNED)", "18446744073709551615", "'7'", "NULL", "2e0", "json_array()"}[random.IntN(10)]
			}
			return fmt.Sprintf([]string{"json_array(%s, %s, %s)", "json_object('bb', %s, 'a', %s, 'c', %s)"}[random.IntN(2)], nested(depth-1), nested(depth-1), nested(depth-1))
		}
		for id := range 100 {
			rows = append(rows, fmt.Sprintf(`(1, %d, json_extract(json_array(%s), '$[0]'))`, 2000+id, nested(4)))
		}
		rows = append(rows, `(1, 3000, NULL)`, `(1, 3001, json_array(`+strings.Repeat(small+",", 3000)+large+`))`)
		c.do("1", `INSERT INTO t VALUES `+strings.Join(rows, ","))
		if h.mySQL8() { // 9.6 rounds well
			require.NotEqual(h, "0", c.a.value(`SELECT count(*) FROM t WHERE CAST(CAST(doc AS CHAR) AS JSON) <> doc`), "the server no longer misrounds")
		}

		c.do("1", `INSERT INTO t VALUES (1, 1000, json_object('price', json_array(1.50)))`)
		problems := must(c.mover.Check(h.Context(), c.plan("b")))
		require.Contains(h, details(problems), "decimal, date or binary members")
		require.ErrorIs(h, c.moveTo("b"), mysql.ErrSchema)
		c.do("1", `DELETE FROM t WHERE id = 1000`)
		require.ErrorIs(h, c.moveWhile(func() { c.do("1", `INSERT INTO t VALUES (1, 1000, json_array(now()))`) }), mysql.ErrSchema)
		c.do("1", `UPDATE t SET doc = CAST(CAST(doc AS CHAR) AS JSON) WHERE id = 1000`)

		const members = `SELECT id, n, v, json_type(v) FROM t, json_table(json_extract(doc, '$', '$**.*', '$**[*]'), '$[*]' COLUMNS (n FOR ORDINALITY, v json PATH '$')) m ORDER BY id, n`
		want, typed := c.a.rows(`SELECT * FROM t`), c.a.rows(members)
		require.NoError(h, c.moveTo("b"))
		require.Equal(h, want, c.b.rows(`SELECT * FROM t`))
		require.Equal(h, typed, c.b.rows(members))
	})
}

func TestAColumnGeneratedInTheWritersTimeZoneIsRefused(t *testing.T) {
	onBoth(t, func(h host) {
		const start = `CREATE TABLE t (org int PRIMARY KEY, at timestamp NULL, civil datetime, `
		for _, columns := range []string{
			`day date AS (date(at)) STORED)`,
			`day date AS (date(at)), KEY (day))`,
			`step date AS (date(at)), day int AS (if(at IS NULL, 0, day(step))) STORED)`,
			`day timestamp AS (civil) STORED)`,
		} {
			err := mysql.Setup(h.Context(), h.create(start+columns).db, byOrg("t")...)
			require.ErrorIs(h, err, mysql.ErrSchema, columns)
			require.ErrorContains(h, err, "`day` of `t` depends on its writer's time zone")
		}
		c := h.cluster(start+`shown date AS (date(at)), day date AS (date(civil)) STORED, live int AS (if(at IS NULL, 1, at IS NOT NULL)) STORED)`, byOrg("t")...)
		c.do("1", `INSERT INTO t (org, at, civil) VALUES (1, '2024-01-01 23:00', '2024-01-01 23:00')`)
		want := c.a.rows(`SELECT * FROM t`)
		require.NoError(h, c.moveTo("b"))
		require.Equal(h, want, c.b.rows(`SELECT * FROM t`))
	})
}
