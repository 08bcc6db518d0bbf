package sqlschema_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/sqlschema"
)

func TestSuggest(t *testing.T) {
	undeclared := func(name string, columns ...string) sqlschema.Table {
		return table(sqlschema.Undeclared, name, columns...)
	}
	suggestions, err := database(
		undeclared("enclosures", "entry>entries"),
		undeclared("entries", "id", "feed>feeds"),
		undeclared("feeds", "id", "owner>users", "last>entries"),
		undeclared("users", "id!", "email!", "plan>plans"),
		undeclared("plans", "id", "currency>currencies"),
		undeclared("currencies", "id"),
		undeclared("tokens", "user_id"),
		undeclared("messages", "id", "sender>users", "recipient>users"),
		undeclared("attachments", "message>messages"),
		undeclared("merges", "from>feeds", "into>feeds"),
		undeclared("comments", "author>users", "entry>entries"),
		undeclared("sessions", "id"),
		undeclared("goose_db_version", "id"),
	).Suggest("users", "", func(query string) (bool, error) { return strings.Contains(query, `FROM "comments" t`), nil })
	require.NoError(t, err)
	var lines []string
	for _, s := range suggestions {
		line := fmt.Sprint(s.Name, " ", s.Kind, " ", s.Key, s.Unique)
		if s.Undecided {
			line = s.Name + "?"
		} else if s.NewKey != nil {
			line += " from " + s.NewKey.Parent.Name
		}
		lines = append(lines, line)
	}
	assert.Equal(t, []string{
		"users sharded id[email]", "feeds sharded owner[]", "messages?", "comments?", "tokens sharded user_id[]",
		"entries sharded user_id[] from feeds", "attachments?", "merges?", "enclosures sharded user_id[] from entries",
		"plans reference []", "currencies reference []", "sessions global []", "goose_db_version local []",
	}, lines)
}
