package admin

import (
	"context"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/upgrade"
)

func (d *definer) Moving(context.Context) (moving bool, err error) {
	if d.found, err = catalog.Read(d.Session); err != nil {
		return false, err
	}
	return d.existsIfInstalled("sharding_fences WHERE state IN (1, 2, 3)")
}

// existsIfInstalled allows for an Uninstall that was interrupted.
func (d *definer) existsIfInstalled(from string) (bool, error) {
	found, err := d.Exists(from)
	if mydb.HasNumber(err, mydb.UnknownTable) {
		return false, nil
	}
	return found, err
}

func (d *definer) Unpurged(context.Context) (string, error) {
	left, err := d.existsIfInstalled("sharding_store WHERE listed + unlisted > 0")
	if !left {
		return "", err
	}
	return mydb.JoinEach(d.found.Moving(), " or ", (*catalog.Table).String), err
}

func (d *definer) Uninstall(context.Context) error {
	d.found.Node.Stage = mydb.SetUp
	if err := d.Alter(d.triggerChanges()...); err != nil {
		return err
	}
	if err := upgrade.Remove(d.Session, d.found); err != nil {
		return err
	}
	functions, err := mydb.List[string](d.Session, `SELECT ROUTINE_NAME FROM information_schema.ROUTINES
		WHERE ROUTINE_SCHEMA = database() AND ROUTINE_TYPE = 'FUNCTION' AND left(ROUTINE_NAME, 9) = 'sharding_'`)
	if err != nil {
		return err
	}
	var statements []string
	if len(functions) > 0 || d.found.Node.Confined {
		statements = dropSiblings(d.Database)
	}
	for _, name := range functions {
		statements = append(statements, "DROP FUNCTION IF EXISTS "+mydb.Quote(name))
	}
	for _, o := range slices.Backward(mydb.OwnObjects()) {
		statements = append(statements, "DROP "+o.Kind+" IF EXISTS "+o.Name)
	}
	return d.Alter(statements...)
}
