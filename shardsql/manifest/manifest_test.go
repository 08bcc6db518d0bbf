package manifest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/shardsql/manifest"
)

const clean = `# A comment.
tables:
  users: {key: id, unique: [email]}
  billing.invoices:
    key: user_id
    unconfined: true
  plans: reference
  sessions: global
  history: versions
sql: |
  SELECT 1;
`

func TestAManifestAsEditorsSaveIt(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean": clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "CR": strings.ReplaceAll(clean, "\n", "\r"),
		"byte order mark": "\ufeff" + clean, "UTF-16": utf16, "document marks": "---\n" + clean + "---\n",
		"capitals":    strings.NewReplacer("tables", "Tables", "global", "GLOBAL", "key", "Key").Replace(clean),
		"no brackets": strings.Replace(clean, "[email]", "email", 1),
	} {
		tables, err := manifest.Parse([]byte(text))
		require.NoError(t, err, name)
		assert.Equal(t, []shardsql.Table{
			{Name: "users", Key: "id", Unique: []string{"email"}},
			{Schema: "billing", Name: "invoices", Key: "user_id", Unconfined: true},
			{Name: "plans", Kind: shardsql.Reference},
			{Name: "sessions", Kind: shardsql.Global},
			{Name: "history", Kind: shardsql.Local, Versions: true},
		}, tables, name)
	}
}

func TestAMistakeIsNamedWithItsLine(t *testing.T) {
	for _, c := range []struct{ old, typed, message string }{
		{"  plans", "\tplans", "line 6: found a tab"},
		{"  plans", "plans", "line 8: "},
		{"reference", "refrence", `line 7: table plans is "refrence"`},
		{"reference", "", `line 7: table plans is ""`},
		{"reference", "undecided", "line 7: table plans is undecided"},
		{"sessions", "plans", `line 8: "plans" is on line 7 too`},
		{"sessions", "\u201csessions\u201d", "line 8: "},
		{"key: id", "key:id", `line 3: table users has "key:id"`},
		{"key: id, ", "", "line 3: table users has no key"},
		{"true", "maybe", "line 6: the unconfined of table billing.invoices"},
		{"sql: |", "---\nsql: |", "line 10: a second document"},
		{clean, "\n", "it is empty"},
	} {
		_, err := manifest.Parse([]byte(strings.Replace(clean, c.old, c.typed, 1)))
		assert.ErrorIs(t, err, migrate.ErrInvalid)
		assert.ErrorContains(t, err, c.message)
	}
}
