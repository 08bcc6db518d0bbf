-- Adds to the tables of formats 1 and 2 what format 3 has. Their instances ignore it.
ALTER TABLE sharding.store
    ADD version     integer NOT NULL DEFAULT 3,
    ADD adopted     boolean NOT NULL DEFAULT false,
    ADD strict_mode boolean,
    ADD principals  name[] NOT NULL DEFAULT '{}',
    ADD profile     integer NOT NULL DEFAULT 0,
    ADD served      bigint NOT NULL DEFAULT 0,
    ADD held        integer NOT NULL DEFAULT 0,
    ADD remainder   integer;
ALTER TABLE sharding.store ALTER version DROP DEFAULT;
ALTER TABLE sharding.fences ADD IF NOT EXISTS copied text, ADD holds boolean NOT NULL DEFAULT false, ADD gate text;
ALTER TABLE sharding.marks ADD IF NOT EXISTS xid xid8, ALTER xid SET DEFAULT pg_current_xact_id();
ALTER TABLE IF EXISTS sharding.migrations ADD last_key text COLLATE "C";

-- An older mover would move rows without listing their keys.
CREATE FUNCTION sharding.refuse_older_mover() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('sharding.call', true) IS DISTINCT FROM 'm' THEN
        RAISE 'the database has been upgraded; move keys with the new release, once it is adopted' USING ERRCODE = 'SH004';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER sharding_upgraded BEFORE INSERT OR UPDATE ON sharding.fences EXECUTE FUNCTION sharding.refuse_older_mover();

-- Shows a new instance's transaction to the older triggers, and to the column's default, as they expect it.
CREATE FUNCTION sharding.translate_call() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    call text := current_setting('sharding.call', true);
BEGIN
    IF call LIKE 'k%' THEN
        PERFORM set_config('sharding.slot', slot, true), set_config('sharding.key', key, true),
            set_config('sharding.state', 'serving', true), set_config('sharding.pass', slot || ' ' || key, true)
        FROM (SELECT substr(call, 4, 10)::integer::text, substr(call, 14)) own (slot, key);
    ELSIF call = 'm' AND to_regproc('sharding.stray') IS NOT NULL THEN -- the first release's triggers let a mover by as it is
        PERFORM set_config('sharding.pass', 'mover', true);
    END IF;
    RETURN NULL;
END $$;
