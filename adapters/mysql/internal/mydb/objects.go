package mydb

import (
	_ "embed"
	"regexp"
	"slices"
	"strings"
	"sync"
)

//go:embed schema.sql
var schemaSQL string

var created = regexp.MustCompile(`CREATE (TABLE|PROCEDURE) (?:IF NOT EXISTS )?(\w+)`)

// An Object is a table or a procedure of schema.sql.
type Object struct{ Kind, Name, Statement string }

// OwnObjects returns those of schema.sql, in its order.
func OwnObjects() []Object { return slices.Clone(ownObjects()) }

var ownObjects = sync.OnceValue(func() (objects []Object) {
	for statement := range strings.SplitSeq(schemaSQL, "\n\n") {
		if match := created.FindStringSubmatch(statement); match != nil {
			objects = append(objects, Object{match[1], match[2], strings.TrimSuffix(strings.TrimSpace(statement), ";")})
		}
	}
	return objects
})

// MissingObjects are usually all of them, or the procedures, which mysqldump leaves out.
func (c *Session) MissingObjects() ([]Object, error) {
	present, err := List[string](c, `SELECT CAST(TABLE_NAME AS BINARY) FROM information_schema.TABLES WHERE TABLE_SCHEMA = database()
		UNION ALL SELECT CAST(ROUTINE_NAME AS BINARY) FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = database()`)
	return slices.DeleteFunc(OwnObjects(), func(o Object) bool { return slices.Contains(present, o.Name) }), err
}

// CreateMissingObjects leaves alone those that exist.
func (c *Session) CreateMissingObjects() error {
	missing, err := c.MissingObjects()
	for _, o := range missing {
		if err == nil {
			err = c.Alter(o.Statement)
		}
	}
	return err
}
