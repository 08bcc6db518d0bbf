package lex_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sharding/sharding/adapters/postgres/internal/lex"
)

func TestStatements(t *testing.T) {
	statements := []string{
		`BEGIN;`, ` SELECT ';', E'\';', $a$;$a$, ";" /* ; */;`, "-- ;\n;",
		` CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2);`,
		` CREATE FUNCTION f() RETURNS int begin atomic SELECT CASE WHEN true THEN t.end END AS case FROM t; SELECT 2; END;`,
		` END;`, ` SELECT 'unclosed;`,
	}
	assert.Equal(t, statements, slices.Collect(lex.Statements(strings.Join(statements, ""))))
}
