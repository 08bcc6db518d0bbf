package guard

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/internal/sqlview"
	"github.com/sharding/sharding/migrate"
)

// beginScan starts a read across shards, which sees the rows of its slots and no others.
func (s *Session) beginScan(ctx context.Context, a sqldriver.Admission) error {
	forms := -1
	for _, key := range a.Keys {
		if err := s.checkKey(ctx, key, key); err != nil {
			return err
		}
		forms &= s.Node.forms.Mask(key, key)
	}
	s.call = call{scan: true, tagged: sqlschema.Tagged(a.Keyspace)}
	if err := s.Use(ctx, mydb.AllViews); err != nil {
		return err
	}
	mode, err := s.snapshot(ctx, a, forms, reading)
	switch s.call.hiding = mode != sqlview.ShowAll; {
	case err != nil || mode == sqlview.ShowAll:
	case !s.Node.confined && len(a.Keys) > 0: // the reader names its keys, and those are served here
	case !s.Node.confined:
		err = fmt.Errorf("%w: the node holds rows that this read must not see, and only a node whose calls are confined can hide them; "+
			"try again when no keys are moving", sqlschema.ErrSchema)
	case mode == sqlview.HideListed:
	case a.Standby:
		err = fmt.Errorf("%w: a standby cannot filter this read", migrate.ErrFenced)
	default:
		if err = s.End(ctx, Rollback); err == nil {
			_, err = s.snapshot(ctx, a, forms, filtering)
		}
		if err == nil {
			err = s.hideOthers(ctx, a.Scope())
		}
	}
	if err != nil && s.Open {
		_ = s.End(ctx, Rollback) // or the connection is closed
	}
	return mydb.Wrap(err)
}

// A purpose is one of sharding_begin_scan.
type purpose int

const (
	reading purpose = iota
	filtering
	changing
)

// snapshot begins one, and finds how it can be kept to the read's slots.
func (s *Session) snapshot(ctx context.Context, a sqldriver.Admission, forms int, why purpose) (sqlview.Mode, error) {
	s.Open = true
	answer, err := text(ctx, s.Conn, fmt.Sprintf("CALL %ssharding_begin_scan(X'%x',%d,%d,%t,%d)", s.Node.prefix, a.Keyspace.Scheme(), s.Node.edition, forms, a.Standby, why))
	if refusal := s.Refusal(a, err); refusal != nil {
		return 0, refusal
	}
	var summary sqlview.Summary
	if err == nil {
		_, err = fmt.Sscan(answer, &summary.Served, &summary.Listed, &summary.Unlisted)
	}
	scope := a.Scope()
	if mode, ok := summary.Mode(scope); ok || err != nil {
		return mode, err
	}
	query := "SELECT concat(slot) FROM " + s.Node.prefix + "sharding_fences WHERE state IN (2, 4)"
	if relevant := sqlview.Relevant(scope); relevant != nil {
		query += " AND " + mydb.Among("slot", relevant)
	}
	numbers, err := s.List(ctx, query+" LIMIT 2147483647")
	if err != nil {
		return 0, err
	}
	served := make([]sqlview.Slot, len(numbers))
	for i, number := range numbers {
		served[i].Number, _ = strconv.Atoi(number)
		served[i].State = migrate.Serving
	}
	return sqlview.ModeOf(scope, summary, served)
}

// hideOthers reads every key in the snapshot, and hides those of other slots.
func (s *Session) hideOthers(ctx context.Context, scope migrate.Scope) error {
	if err := s.Run(ctx, "SET @sharding_hiding = 0, @sharding_own_forms = @sharding_forms, @sharding_forms = -1"); err != nil {
		return err
	}
	for _, t := range s.Node.tables {
		for keys, err := range t.Pages(func(query string) ([]string, error) { return s.List(ctx, query) }) {
			if mydb.HasNumber(err, mydb.TableDenied) {
				break // nor can the read use it
			} else if err != nil {
				return err
			}
			keys = slices.DeleteFunc(keys, func(key string) bool {
				_, wanted := slices.BinarySearch(scope.Slots, scope.Keyspace.Slot(key))
				return wanted
			})
			for page := range slices.Chunk(keys, 10*mydb.PageSize) {
				digests := mydb.JoinEach(page, ",", func(key string) string { return fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(key))) })
				if err := s.Run(ctx, "CALL "+s.Node.prefix+"sharding_hide('["+digests+"]')"); err != nil {
					return err
				}
			}
		}
	}
	return s.Run(ctx, "SET @sharding_hiding = 2, @sharding_forms = @sharding_own_forms")
}
