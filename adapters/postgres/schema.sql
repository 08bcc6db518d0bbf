-- Format 1. These objects live in users' databases: a change needs a new format.

CREATE SCHEMA sharding;

CREATE TABLE sharding.store (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    format integer NOT NULL,
    scheme text -- null until the first fence is set
);
INSERT INTO sharding.store (format) VALUES (1);

CREATE TABLE sharding.tables (
    name regclass PRIMARY KEY,
    key  name NOT NULL
);

CREATE TABLE sharding.fences (
    slot  integer PRIMARY KEY,
    epoch bigint NOT NULL DEFAULT 0,
    state text NOT NULL DEFAULT 'unfenced'
        CHECK (state IN ('unfenced', 'importing', 'tracking', 'frozen', 'serving', 'gone')),
    batch bigint NOT NULL DEFAULT 0 -- the last one imported, kept on a move's first slot
) WITH (fillfactor = 45); -- room to update a run of slots in place

-- Writers only append, so they never wait for each other or for the mover.
CREATE TABLE sharding.marks (
    slot    integer NOT NULL,
    key     text COLLATE "C" NOT NULL,
    version bigint GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (slot, version)
);

-- Proves that the snapshot's fence is current by locking its row, and undoes that
-- at once so that the mover does not starve. The lock takes the right to update.
CREATE FUNCTION sharding.confirm(call_slot integer) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM sharding.fences WHERE slot = call_slot FOR SHARE;
    RAISE SQLSTATE 'SH000';
EXCEPTION
    WHEN SQLSTATE 'SH000' THEN NULL;
    WHEN serialization_failure THEN
        RAISE 'the fence of slot % has changed', call_slot USING ERRCODE = 'SH001';
END $$;

-- Admits the current transaction to one key.
CREATE FUNCTION sharding.admit(call_scheme text, call_slot integer, call_key text) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    known_scheme text;
    slot_state   text;
    unused       text; -- an assignment is much cheaper than PERFORM
BEGIN
    -- The lock only announces this transaction to the mover. It must come
    -- before the snapshot of the SELECT, which is why they are two statements.
    unused := pg_advisory_xact_lock_shared(1936224868, call_slot);
    SELECT s.scheme, f.state INTO known_scheme, slot_state
    FROM sharding.store s LEFT JOIN sharding.fences f ON f.slot = call_slot;

    IF known_scheme <> call_scheme THEN
        RAISE 'the database has scheme %, not %', known_scheme, call_scheme USING ERRCODE = 'SH002';
    ELSIF slot_state IS NULL OR slot_state NOT IN ('serving', 'tracking') THEN
        RAISE 'slot % is %', call_slot, coalesce(slot_state, 'unfenced') USING ERRCODE = 'SH001';
    END IF;

    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        unused := sharding.confirm(call_slot); -- here the snapshot is older than the lock
    END IF;

    -- The triggers let a row by, without a call, if its slot and key equal the pass.
    unused := set_config('sharding.slot', call_slot::text, true)
        || set_config('sharding.key', call_key, true)
        || set_config('sharding.state', slot_state, true)
        || set_config('sharding.pass', CASE slot_state WHEN 'serving' THEN call_slot || ' ' || call_key ELSE 'none' END, true);
END $$;

-- Admits a read-only snapshot to many slots. It needs no lock: the fences and
-- the rows are those of one instant.
CREATE FUNCTION sharding.admit_view(call_scheme text, call_slots integer[]) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    known_scheme text := (SELECT scheme FROM sharding.store);
BEGIN
    IF known_scheme <> call_scheme THEN
        RAISE 'the database has scheme %, not %', known_scheme, call_scheme USING ERRCODE = 'SH002';
    ELSIF (SELECT count(*) FROM sharding.fences
           WHERE slot = ANY (call_slots) AND state IN ('serving', 'tracking')) < cardinality(call_slots) THEN
        RAISE 'not every slot is served here' USING ERRCODE = 'SH001';
    END IF;
END $$;

-- The part of a key that is hashed.
CREATE FUNCTION sharding.hashed(key text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT coalesce(substring(key FROM '^[^{]*[{]([^}]+)[}]'), key) FROM sharding.store WHERE scheme LIKE '%+tags/%'
    UNION ALL
    SELECT key FROM sharding.store WHERE scheme NOT LIKE '%+tags/%'
$$;

-- Refuses a changed row that is outside the guard, and marks one that is being
-- moved. Its arguments are the key column and which version of the row to read.
CREATE FUNCTION sharding.track() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    call_slot integer := current_setting('sharding.slot');
    call_key  text := current_setting('sharding.key');
    row_slot  integer;
    row_key   text;
BEGIN
    EXECUTE format('SELECT ($1).sharding_slot, ($1).%I::text', TG_ARGV[0]) INTO row_slot, row_key
    USING CASE TG_ARGV[1] WHEN 'new' THEN NEW ELSE OLD END;

    IF row_slot <> call_slot OR row_key IS NULL THEN
        RAISE 'a call for key % in slot % changed a row of % with key % in slot %',
            quote_literal(call_key), call_slot, TG_RELID::regclass, quote_nullable(row_key), row_slot USING ERRCODE = 'SH003';
    ELSIF row_key <> call_key THEN
        IF sharding.hashed(row_key) <> sharding.hashed(call_key) THEN
            RAISE 'a call for key % changed a row of % with key %',
                quote_literal(call_key), TG_RELID::regclass, quote_literal(row_key) USING ERRCODE = 'SH003';
        END IF;
    END IF;

    IF current_setting('sharding.state') = 'tracking' AND current_setting('sharding.pass') <> call_slot || ' ' || row_key THEN
        INSERT INTO sharding.marks (slot, key) VALUES (call_slot, row_key);
        PERFORM set_config('sharding.pass', call_slot || ' ' || row_key, true); -- one mark is enough
    END IF;
    RETURN NULL;
END $$;
