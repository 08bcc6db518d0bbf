package shardsql

import (
	"errors"
	"time"

	"github.com/sharding/sharding"
)

// ErrBackup means that a backup is unfinished or damaged, or does not fit the place that
// it was to be restored to. Nothing was changed.
var ErrBackup = errors.New("shardsql: the backup cannot be restored")

// BackupConfig configures an adapter's Backup and Restore, and its Tenant. The zero value works.
type BackupConfig struct {
	// Confirm, if set, is called before anything is restored, exported or erased. Its error ends the call.
	Confirm func(Preview) error
	// Progress, if set, hears of nodes being dumped or loaded, one call at a time.
	Progress func(BackupProgress)
	// Options are passed to [sharding.Unmarshal], to read a backup of a layout with a custom hash.
	Options []sharding.Option
}

// A Preview is what a call is about to do.
type Preview struct {
	Taken  time.Time  // when the backup was, if one is being restored
	Tables []RowCount // for a tenant, every sharded table
}

// A RowCount is a tenant's rows in one table.
type RowCount struct {
	Table string `json:"table"`
	Rows  int64  `json:"rows"`  // now
	Saved int64  `json:"saved"` // in the backup
}

// BackupProgress is how far a backup or a restore has got.
type BackupProgress struct {
	Nodes, TotalNodes int // done, and in all
	Bytes             int64
}
