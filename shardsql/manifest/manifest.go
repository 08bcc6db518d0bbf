// Package manifest reads the file that declares a cluster's tables, as shardctl suggest writes it:
//
//	tables:
//	  users: {key: id, unique: [email]}
//	  feeds: {key: user_id}
//	  plans: reference
//	  sessions: global
//
// A sharded table has a key, and perhaps unique, distinct, unconfined and ordered, which are
// the fields of [shardsql.Table]. Any other is reference, global, local, or versions for
// a migration tool's own. On PostgreSQL a name may be SCHEMA.TABLE.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// Parse returns the tables in their order. Its errors name the line, and wrap [migrate.ErrInvalid].
func Parse(text []byte) ([]shardsql.Table, error) {
	tables, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%w manifest: %s", migrate.ErrInvalid, strings.TrimPrefix(err.Error(), "yaml: "))
	}
	return tables, nil
}

// MustParse is [Parse] for a manifest that is embedded in the program. It panics on an error.
func MustParse(text []byte) []shardsql.Table {
	tables, err := Parse(text)
	if err != nil {
		panic(err)
	}
	return tables
}

func parse(text []byte) (tables []shardsql.Table, err error) {
	var root, second yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(string(text)))
	if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
		return nil, errors.New("it is empty")
	} else if err != nil {
		return nil, err
	}
	switch err := decoder.Decode(&second); {
	case err == nil && second.Content[0].Tag != "!!null":
		return nil, at(&second, "a second document begins; take out the ---")
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	}
	err = fields(root.Content[0], func(name, value *yaml.Node) error {
		switch strings.ToLower(name.Value) {
		case "sql": // which is for the user to run
			return nil
		case "tables":
			return fields(value, func(name, value *yaml.Node) error {
				t, err := table(name, value)
				tables = append(tables, t)
				return err
			})
		}
		return at(name, "%q is neither tables nor sql; if it is a table, indent it", name.Value)
	})
	if err == nil && len(tables) == 0 {
		err = errors.New("it declares no table")
	}
	return tables, err
}

func at(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", n.Line, fmt.Sprintf(format, args...))
}

// fields calls fn with each entry of a mapping.
func fields(n *yaml.Node, fn func(name, value *yaml.Node) error) error {
	if n.Kind != yaml.MappingNode && n.Tag != "!!null" {
		return at(n, "expected NAME: VALUE, with a space after the colon")
	}
	lines := map[string]int{}
	for i := 0; i < len(n.Content); i += 2 {
		name, value := n.Content[i], n.Content[i+1]
		if value.Alias != nil {
			value = value.Alias
		}
		if line, seen := lines[name.Value]; seen {
			return at(name, "%q is on line %d too", name.Value, line)
		}
		lines[name.Value] = name.Line
		if err := fn(name, value); err != nil {
			return err
		}
	}
	return nil
}

var kinds = map[string]shardsql.Kind{"reference": shardsql.Reference, "global": shardsql.Global, "local": shardsql.Local, "versions": shardsql.Local}

func table(name, value *yaml.Node) (t shardsql.Table, err error) {
	if strings.ContainsAny(name.Value, "\u201c\u201d\u2018\u2019\u00a0") {
		return t, at(name, "%+q has a curly quote or a no-break space", name.Value)
	}
	t.Name = name.Value
	if schema, bare, qualified := strings.Cut(name.Value, "."); qualified {
		t.Schema, t.Name = schema, bare
	}
	if value.Kind == yaml.ScalarNode {
		word, known := strings.ToLower(value.Value), false
		t.Kind, known = kinds[word]
		switch t.Versions = word == "versions"; {
		case word == "undecided":
			err = at(value, "table %s is undecided; the comment above it says what to choose", name.Value)
		case !known:
			err = at(value, "table %s is %+q; write reference, global, local or {key: COLUMN}", name.Value, value.Value)
		}
		return t, err
	}
	options := map[string]any{"key": &t.Key, "unique": &t.Unique, "distinct": &t.Distinct, "unconfined": &t.Unconfined, "ordered": &t.Ordered}
	err = fields(value, func(option, value *yaml.Node) error {
		target := options[strings.ToLower(option.Value)]
		if _, list := target.(*[]string); list && value.Kind == yaml.ScalarNode {
			value = &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{value}}
		}
		if target == nil {
			return at(option, "table %s has %+q, which is none of key, unique, distinct, unconfined and ordered; a colon needs a space after it", name.Value, option.Value)
		} else if value.Decode(target) != nil {
			return at(option, "the %s of table %s is of the wrong type", option.Value, name.Value)
		}
		return nil
	})
	if err == nil && t.Key == "" {
		err = at(name, "table %s has no key", name.Value)
	}
	return t, err
}
