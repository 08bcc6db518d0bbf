package postgres

import "fmt"

// createTable returns a statement that makes one of the adapter's tables, and its
// schema, unless the table is there. Any number of sessions may run it at once.
//
// Reading pg_namespace is for the lock on it. Unlike an advisory lock, that makes a
// session renew its cache of the catalog, in which the schema may still be missing.
func createTable(schema, table, definition string) string {
	return fmt.Sprintf(`DO $$ BEGIN
		PERFORM pg_advisory_xact_lock(hashtext('%[1]s'));
		PERFORM FROM pg_namespace LIMIT 0;
		IF to_regclass('%[1]s.%[2]s') IS NULL THEN
			CREATE SCHEMA IF NOT EXISTS %[1]s;
			CREATE TABLE IF NOT EXISTS %[1]s.%[2]s %[3]s;
		END IF;
	END $$`, schema, table, definition)
}
