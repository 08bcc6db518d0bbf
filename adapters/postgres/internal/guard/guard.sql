-- The functions that admit a transaction. Advisory locks of the class 1936224868
-- exclude nobody: they announce a transaction to the mover, which watches pg_locks.

-- Proves that the snapshot's fence is current by locking its row, and undoes that
-- at once so that the mover does not starve. The lock takes the right to update.
CREATE OR REPLACE FUNCTION sharding.confirm(call_slot integer) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM sharding.fences WHERE slot = call_slot FOR SHARE;
    RAISE SQLSTATE 'SH000';
EXCEPTION
    WHEN SQLSTATE 'SH000' THEN NULL;
    WHEN serialization_failure THEN
        RAISE 'the fence of slot % has changed', call_slot USING ERRCODE = 'SH001';
END $$;

-- Refuses another scheme. One that differs only by a cut needs just a refresh.
CREATE OR REPLACE FUNCTION sharding.refuse_scheme(known_scheme text, call_scheme text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE 'the database has scheme %, not %', known_scheme, call_scheme USING ERRCODE =
        CASE regexp_replace(known_scheme, '#[0-9]*$', '') WHEN regexp_replace(call_scheme, '#[0-9]*$', '') THEN 'SH001' ELSE 'SH002' END;
END $$;

-- Admits the current transaction to one key. Most calls are admitted without it,
-- by the statement in admission.go.
CREATE OR REPLACE FUNCTION sharding.admit(call_scheme text, call_slot integer, call_key text) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    known_scheme text;
    slot_state   text;
    row_epoch    bigint;
    settled      boolean;
    unused       text; -- an assignment is much cheaper than PERFORM
BEGIN
    -- The lock must come before the snapshot of the SELECT, which is why they are two statements.
    unused := pg_advisory_xact_lock_shared(1936224868, call_slot);
    SELECT s.scheme, f.state, CASE f.by_row WHEN f.epoch THEN f.epoch END, f.xmax = 0 INTO known_scheme, slot_state, row_epoch, settled
    FROM sharding.store s LEFT JOIN sharding.fences f ON f.slot = call_slot;

    IF known_scheme <> call_scheme THEN
        unused := sharding.refuse_scheme(known_scheme, call_scheme);
    ELSIF slot_state IS NULL OR slot_state NOT IN ('serving', 'tracking') THEN
        RAISE 'slot % is %', call_slot, coalesce(slot_state, 'unfenced') USING ERRCODE = 'SH001';
    END IF;

    -- Here the snapshot is older than the lock. A reader's fence and rows are of one instant all the same.
    IF NOT settled AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
        AND current_setting('transaction_read_only') = 'off' THEN
        unused := sharding.confirm(call_slot);
    END IF;

    -- The triggers let a row by, without a call, if its slot and key equal the pass.
    unused := set_config('sharding.slot', call_slot::text, true);
    IF slot_state = 'serving' THEN
        unused := set_config('sharding.pass', call_slot || ' ' || call_key, true);
    ELSE
        unused := set_config('sharding.pass', 'none', true) || set_config('sharding.key', call_key, true)
            || set_config('sharding.tracking', coalesce(row_epoch, 0)::text, true);
    END IF;
END $$;

-- Admits a read-only snapshot to many slots. It needs no lock: the fences and
-- the rows are those of one instant.
CREATE OR REPLACE FUNCTION sharding.admit_view(call_scheme text, call_slots integer[]) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    known_scheme text := (SELECT scheme FROM sharding.store);
BEGIN
    IF known_scheme <> call_scheme THEN
        PERFORM sharding.refuse_scheme(known_scheme, call_scheme);
    ELSIF (SELECT count(*) FROM sharding.fences
           WHERE slot = ANY (call_slots) AND state IN ('serving', 'tracking')) < cardinality(call_slots) THEN
        RAISE 'not every slot is served here' USING ERRCODE = 'SH001';
    END IF;
END $$;

-- Admits a row that is changed outside a guarded call, by the fence of its slot.
-- It returns null if the change need not be marked, and otherwise the epoch
-- under which to record the row, or 0 if marking the key is enough.
--
-- A lock for each slot would fill the lock table. All such writers hold lock -2,
-- which the start of a move waits for, and those that mark also hold -3, for the freeze.
CREATE OR REPLACE FUNCTION sharding.admit_unguarded(relation regclass, row_slot integer) RETURNS bigint
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    known  record;
    unused text;
BEGIN
    FOR announcement IN REVERSE -2..-3 LOOP
        unused := pg_advisory_xact_lock_shared(1936224868, announcement);
        SELECT s.is_strict AND current_setting('sharding.maintenance', true) IS DISTINCT FROM 'on' AS is_strict,
            s.scheme IS NOT NULL AS enforced, coalesce(f.state, 'unfenced') AS state,
            CASE f.by_row WHEN f.epoch THEN f.epoch ELSE 0 END AS row_epoch, f.xmax = 0 AS settled
        INTO known FROM sharding.store s LEFT JOIN sharding.fences f ON f.slot = row_slot;
        EXIT WHEN known.state IS DISTINCT FROM 'tracking';
    END LOOP;

    IF known.is_strict THEN
        RAISE 'table % may be changed only in a guarded call', relation USING ERRCODE = 'SH004';
    ELSIF row_slot IS NULL THEN -- the table has yet to be adopted
        RETURN NULL;
    ELSIF known.state = 'frozen' OR known.enforced AND known.state NOT IN ('serving', 'tracking') THEN
        RAISE 'a row of % is in slot %, which is % here', relation, row_slot, known.state
            USING ERRCODE = 'SH004', HINT = 'Make the change on the node that owns the key, or in a guarded call.';
    END IF;
    IF NOT known.settled AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        unused := sharding.confirm(row_slot);
    END IF;
    RETURN CASE known.state WHEN 'tracking' THEN known.row_epoch END;
END $$;

-- Takes an instance's sample of its calls, and forgets old ones.
CREATE OR REPLACE FUNCTION sharding.report(keys text[], calls_each real) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM sharding.calls WHERE ctid = ANY (ARRAY(SELECT ctid FROM sharding.calls
        WHERE reported < now() - interval '1 minute' ORDER BY reported LIMIT 256 FOR UPDATE SKIP LOCKED));
    INSERT INTO sharding.calls (key, calls) SELECT key, count(*) * calls_each FROM unnest(keys) key GROUP BY key;
$$;
