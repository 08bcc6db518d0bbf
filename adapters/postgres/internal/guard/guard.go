// Package guard admits an application's calls to a database: the statements that
// check a fence, and the functions, policies and triggers that keep a call to its rows.
package guard

import _ "embed"

var (
	// FunctionsSQL defines what admits a transaction.
	//go:embed guard.sql
	FunctionsSQL string
	// PoliciesSQL defines what a confined table's policies call.
	//go:embed policies.sql
	PoliciesSQL string
	// TriggersSQL defines what a sharded table's triggers run.
	//go:embed triggers.sql
	TriggersSQL string
	// GlobalsSQL defines what guards global tables, and gives out keys.
	//go:embed globals.sql
	GlobalsSQL string
	// ClaimsSQL defines what keeps values unique across nodes.
	//go:embed claims.sql
	ClaimsSQL string
)
