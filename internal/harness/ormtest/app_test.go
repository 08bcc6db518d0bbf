package ormtest

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/jmoiron/sqlx"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

// An app keeps numbered notes for organizations. None of its versions knows of
// sharding: each runs on a plain database first.
type app interface {
	createOrg(ctx context.Context, org int64) error
	// addNote gives the note the organization's next number, in a transaction.
	addNote(ctx context.Context, org int64, body string) (id int64, err error)
	editNote(ctx context.Context, n note) (changed int64, err error)
	listNotes(ctx context.Context, org int64) ([]note, error)
}

type note struct {
	OrgID int64 `db:"org_id" gorm:"primaryKey;autoIncrement:false"`
	ID    int64 `gorm:"primaryKey;autoIncrement:false"`
	Body  string
}

// sqlx refuses a column that has no field, so SELECT * shows that none is added.
type sqlxApp struct{ db *sqlx.DB }

func withSqlx(driver string) func(*sql.DB) (app, error) {
	return func(db *sql.DB) (app, error) { return sqlxApp{sqlx.NewDb(db, driver)}, nil }
}

func (a sqlxApp) createOrg(ctx context.Context, org int64) error {
	_, err := a.db.ExecContext(ctx, a.db.Rebind(`INSERT INTO orgs VALUES (?, 0)`), org)
	return err
}

func (a sqlxApp) addNote(ctx context.Context, org int64, body string) (int64, error) {
	tx, err := a.db.BeginTxx(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }()
	n := note{OrgID: org, Body: body}
	if err := tx.Get(&n.ID, tx.Rebind(`SELECT notes + 1 FROM orgs WHERE id = ? FOR UPDATE`), org); err != nil {
		return 0, err
	}
	for _, statement := range []string{`UPDATE orgs SET notes = :id WHERE id = :org_id`, `INSERT INTO notes VALUES (:org_id, :id, :body)`} {
		if _, err := tx.NamedExec(statement, n); err != nil {
			return 0, err
		}
	}
	return n.ID, tx.Commit()
}

func (a sqlxApp) editNote(ctx context.Context, n note) (int64, error) {
	result, err := a.db.NamedExecContext(ctx, `UPDATE notes SET body = :body WHERE org_id = :org_id AND id = :id`, n)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (a sqlxApp) listNotes(ctx context.Context, org int64) (notes []note, err error) {
	err = a.db.SelectContext(ctx, &notes, a.db.Rebind(`SELECT * FROM notes WHERE org_id = ? ORDER BY id`), org)
	return notes, err
}

type gormApp struct{ db *gorm.DB }

type org struct {
	ID    int64 `gorm:"autoIncrement:false"`
	Notes int64
}

func withGORM(dialector func(*sql.DB) gorm.Dialector) func(*sql.DB) (app, error) {
	return func(db *sql.DB) (app, error) {
		opened, err := gorm.Open(dialector(db), &gorm.Config{Logger: logger.Discard})
		if err != nil {
			return nil, fmt.Errorf("opening GORM: %w", err)
		}
		return gormApp{opened}, nil
	}
}

func (a gormApp) createOrg(ctx context.Context, id int64) error {
	return a.db.WithContext(ctx).Create(&org{ID: id}).Error
}

func (a gormApp) addNote(ctx context.Context, id int64, body string) (int64, error) {
	o := org{ID: id}
	err := a.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := tx.Model(&o).Update("notes", gorm.Expr("notes + 1")).Error; err != nil {
			return err
		}
		if err := tx.First(&o).Error; err != nil {
			return err
		}
		return tx.Create(&note{OrgID: id, ID: o.Notes, Body: body}).Error
	})
	return o.Notes, err
}

func (a gormApp) editNote(ctx context.Context, n note) (int64, error) {
	result := a.db.WithContext(ctx).Model(&n).Update("body", n.Body)
	return result.RowsAffected, result.Error
}

func (a gormApp) listNotes(ctx context.Context, id int64) (notes []note, err error) {
	err = a.db.WithContext(ctx).Where(&note{OrgID: id}).Order("id").Find(&notes).Error
	return notes, err
}
