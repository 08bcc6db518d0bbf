// Package guard admits an application's calls to a database: the statements that
// check a fence, the functions and triggers behind them, and the spelling of keys.
package guard

import _ "embed"

var (
	// FunctionsSQL defines what admits a transaction.
	//go:embed guard.sql
	FunctionsSQL string
	// TriggersSQL defines what a sharded table's triggers run.
	//go:embed triggers.sql
	TriggersSQL string
)
