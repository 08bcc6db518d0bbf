-- Drops all that formats 1 and 2 had and format 3 has not. No new instance's call is under way
-- meanwhile, since its prepared statements would fail once the column has gone: see sharding.enter.
SELECT pg_advisory_xact_lock(1936224868, -4);

DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger
        WHERE tgname IN ('sharding_new', 'sharding_old', 'sharding_truncate', 'sharding_upgraded') AND tgparentid = 0
    LOOP
        EXECUTE statement;
    END LOOP;
    FOR statement IN
        SELECT format('ALTER TABLE %s DROP sharding_slot', attrelid::regclass) FROM pg_attribute
        WHERE attname = 'sharding_slot' AND attrelid IN (SELECT name FROM sharding.tables UNION SELECT d.found FROM sharding.declarations d WHERE kind = 'sharded')
        UNION ALL
        SELECT 'DROP FUNCTION ' || oid::regprocedure FROM pg_proc WHERE pronamespace = 'sharding'::regnamespace AND proname IN (
            'admit', 'admit_view', 'admit_unguarded', 'refuse_scheme', 'hashed', 'stray', 'record_change', 'mark', 'check_row', 'track', 'truncating',
            'refuse_older_mover', 'translate_call')
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

DROP TABLE IF EXISTS sharding.tables, sharding.declared;
ALTER TABLE sharding.fences DROP IF EXISTS scheme, DROP IF EXISTS by_row;
ALTER TABLE sharding.migrations DROP IF EXISTS next_slot;
ALTER TABLE sharding.store DROP IF EXISTS upgraded, DROP IF EXISTS is_strict;
UPDATE sharding.store SET format = version;
