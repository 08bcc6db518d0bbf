package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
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
	for _, t := range d.found.Of(sqlschema.Sharded) {
		if t.Column(mydb.SlotColumn) == nil {
			continue
		}
		found, err := d.existsIfInstalled("sharding_fences f JOIN " + t.String() + " t ON t.sharding_slot = f.slot WHERE f.state = 5")
		if err != nil || found {
			return t.String(), err
		}
	}
	return "", nil
}

func (d *definer) Uninstall(context.Context) error {
	for _, t := range d.found.Tables {
		if err := tearDownTable(d.Session, t); err != nil {
			return err
		}
	}
	for _, o := range slices.Backward(append(mydb.OwnObjects(), mydb.Object{Kind: "PROCEDURE", Name: lockTables})) {
		if err := d.Alter("DROP " + o.Kind + " IF EXISTS " + o.Name); err != nil {
			return err
		}
	}
	return nil
}

func tearDownTable(c *mydb.Session, t *catalog.Table) error {
	if err := dropTriggers(c, t, nil); err != nil || t.Column(mydb.SlotColumn) == nil {
		return err
	}
	if t.HasSlotIndex() {
		if err := c.Alter(fmt.Sprintf("ALTER TABLE %s DROP INDEX %s", t, mydb.SlotColumn)); err != nil {
			return err
		}
	}
	return c.Alter(fmt.Sprintf("ALTER TABLE %s DROP COLUMN %s", t, mydb.SlotColumn))
}
