package catalog

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

var (
	//go:embed environment.sql
	environmentSQL string
	//go:embed definitions.sql
	definitionsSQL string
	// UserSchemasSQL lists the OIDs of the schemas that are the user's.
	//go:embed userschemas.sql
	UserSchemasSQL string
)

func withUserSchemas(query string) string {
	return strings.Replace(query, "USER_SCHEMAS", UserSchemasSQL, 1)
}

// An Environment is what a database has besides its schema.
type Environment struct {
	Name         string
	Locale       Locale
	Settings     []Setting
	Grants       []struct{ Privilege, Role string } // on the database; Role is quoted
	Logins       []string                           // the roles that make calls, apart from superusers
	LargeObjects bool
	Consumed     bool // it has a slot for logical decoding
}

// A Locale decides how a database sorts text and changes its case.
type Locale struct{ Encoding, Collate, Ctype, Provider, Name, Rules string }

// normal is alike for names of one locale, such as "en_US.UTF-8" and "en_US.utf8".
func (l Locale) normal() string {
	return strings.NewReplacer("-", "", "posix", "c").Replace(strings.ToLower(fmt.Sprint(l)))
}

// Clause returns the options with which CREATE DATABASE gives a database the locale.
func (l Locale) Clause() string {
	quote := func(text string) string { return `'` + strings.ReplaceAll(text, `'`, `''`) + `'` }
	clause := fmt.Sprintf(`TEMPLATE template0 ENCODING %s LC_COLLATE %s LC_CTYPE %s`, quote(l.Encoding), quote(l.Collate), quote(l.Ctype))
	if provider := map[string]string{"i": "icu", "b": "builtin"}[l.Provider]; provider != "" {
		clause += fmt.Sprintf(` LOCALE_PROVIDER %s %s_LOCALE %s`, provider, strings.ToUpper(provider), quote(l.Name))
	}
	if l.Rules != "" {
		clause += ` ICU_RULES ` + quote(l.Rules)
	}
	return clause
}

// A Setting is one of the database's, or of a role in it. Its value may be a secret.
type Setting struct {
	Role, Name, Value string
	Masked            bool // the connection or its role sets it, so what others get is unknown
}

// telling are the settings that can change an answer, as can those that users define.
var telling = []string{
	"timezone", "timezone_abbreviations", "datestyle", "intervalstyle", "lc_monetary", "lc_numeric", "lc_time", "default_text_search_config",
	"default_transaction_isolation", "search_path", "standard_conforming_strings", "backslash_quote", "array_nulls", "transform_null_equals",
	"extra_float_digits", "bytea_output", "xmloption", "xmlbinary", "gin_fuzzy_search_limit",
}

// Telling reports whether the setting can change an answer.
func (s Setting) Telling() bool {
	watching := func(prefix string) bool { return strings.HasPrefix(s.Name, prefix) }
	return slices.Contains(telling, s.Name) ||
		strings.Contains(s.Name, ".") && !slices.ContainsFunc([]string{"pg_stat", "pgaudit.", "auto_explain.", "rds.", "cloudsql.", "sharding."}, watching)
}

func (s Setting) String() string {
	if s.Role == "" {
		return "setting " + s.Name
	}
	return fmt.Sprintf("setting %s of role %s", s.Name, pgdb.Quote(s.Role))
}

// ReadEnvironment reads what a new connection would find.
func ReadEnvironment(ctx context.Context, tx pgx.Tx) (e Environment, err error) {
	if err = tx.QueryRow(ctx, environmentSQL, telling).Scan(&e); err != nil {
		return e, err
	}
	for name, value := range tx.Conn().Config().RuntimeParams {
		for i, s := range e.Settings {
			if strings.EqualFold(name, s.Name) || name == "options" && strings.Contains(strings.ToLower(value), s.Name+"=") {
				e.Settings[i].Masked = s.Role == ""
			}
		}
	}
	return e, nil
}

const (
	localeName = "the database's locale"
	masked     = "set by the connection"
)

// readShared returns a digest of each thing that must be alike on all nodes, beyond the tables' shapes and the reference rows.
func (s *Survey) readShared(ctx context.Context, tx pgx.Tx) (err error) {
	if s.Environment, err = ReadEnvironment(ctx, tx); err != nil {
		return err
	}
	var oids []uint32
	for _, r := range slices.Concat(s.OfKind(sqlschema.Sharded), s.OfKind(sqlschema.Global), s.OfKind(sqlschema.Reference)) {
		oids = append(oids, r.OID)
	}
	found, err := pgdb.ReadQualified[map[string]string](ctx, tx, withUserSchemas(definitionsSQL), oids)
	if err != nil {
		return err
	}
	s.Shared = found[0]
	s.Shared[localeName] = s.Environment.Locale.normal()
	for _, setting := range s.Environment.Settings {
		if setting.Masked {
			s.Shared[setting.String()] = masked
		} else if setting.Telling() {
			s.Shared[setting.String()] = fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.ReplaceAll(strings.ToLower(setting.Value), "etc/utc", "utc"))))
		}
	}
	for _, r := range s.OfKind(sqlschema.Sharded) {
		s.Shared["the declaration of table "+r.String()] = fmt.Sprint(r.Ordered, r.Unconfined, r.HashTags)
	}
	return nil
}

// Differences returns what could make a key's answers change when it moves to a target, which is described as where.
// What the target alone has can do no harm, unless it is a setting.
func (s *Survey) Differences(target *Survey, where string) (problems []migrate.Problem) {
	names := maps.Clone(s.Shared)
	for _, setting := range target.Environment.Settings {
		if setting.Telling() && (setting.Role == "" || slices.Contains(s.Environment.Logins, setting.Role)) {
			names[setting.String()] = ""
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		switch want, got := s.Shared[name], target.Shared[name]; {
		case want == got, want == masked, got == masked:
		case name == localeName:
			problems = append(problems, sqlschema.Problem(migrate.KindSettings, where+" has another locale or encoding, and so would sort text otherwise",
				"create it again with "+s.Environment.Locale.Clause()))
		case got == "":
			problems = append(problems, sqlschema.Problem(migrate.KindDiverged, where+" lacks "+name, "add it there, as an administrator if need be"))
		default:
			problems = append(problems, sqlschema.Problem(migrate.KindDiverged, where+" differs in "+name, "make it the same there, as an administrator if need be"))
		}
	}
	return problems
}
