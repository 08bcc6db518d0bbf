-- The functions that admit a transaction. Advisory locks of the class 1936224868 announce
-- one to the mover, which watches pg_locks. The setting sharding.call is described in call.go.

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

-- The role whose stand-ins the current one must take, or null if the policies bind it as it is.
CREATE OR REPLACE FUNCTION sharding.principal() RETURNS name
LANGUAGE plpgsql STABLE AS $$
DECLARE
    chosen name;
BEGIN
    IF NOT EXISTS (SELECT FROM sharding.declarations JOIN pg_class c ON c.oid = declarations.found
        WHERE adopted AND NOT unconfined AND relrowsecurity AND NOT row_security_active(c.oid)) THEN
        RETURN NULL;
    END IF;
    SELECT p.name INTO chosen FROM sharding.store, unnest(principals) WITH ORDINALITY p (name, place)
    JOIN pg_roles own ON own.rolname = p.name
    JOIN pg_roles stand_in ON stand_in.rolname = 'sharding_call_' || p.name
    WHERE pg_has_role(own.oid, 'USAGE') AND pg_has_role(stand_in.oid, 'MEMBER') ORDER BY p.name <> current_user, place LIMIT 1;
    IF chosen IS NULL THEN
        RAISE 'role % passes by row security, and has no stand-in here that does not', current_user USING ERRCODE = 'SH007';
    END IF;
    RETURN chosen;
END $$;

-- Takes a stand-in for the rest of the transaction, and keeps "$user" in the search path as it was.
CREATE OR REPLACE FUNCTION sharding.stand_in(role_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    unused text; -- an assignment is much cheaper than PERFORM
BEGIN
    IF to_regnamespace(quote_ident(current_user)) IS NOT NULL THEN
        unused := set_config('search_path', replace(current_setting('search_path'), '"$user"', quote_ident(current_user)), true);
    END IF;
    unused := set_config('role', role_name, true);
END $$;

-- Admits the current transaction to one key. Most calls are admitted without it, by the
-- statements in admission.go. A snapshot needs no lock: its fences and rows are of one instant.
CREATE OR REPLACE FUNCTION sharding.enter(call_gate text, call_slot integer, call text, login text, role_name text, snapshot boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    call_scheme text := substr(call_gate, strpos(call_gate, ' ') + 1);
    known       record;
    unused      text;
BEGIN
    -- The locks must come before the snapshot of the SELECT, which is why they are statements of their own.
    IF NOT snapshot THEN
        unused := pg_advisory_xact_lock_shared(1936224868, call_slot);
    END IF;
    IF NOT pg_try_advisory_xact_lock_shared(1936224868, -4) THEN
        RAISE 'the tables are being altered' USING ERRCODE = 'SH001';
    END IF;
    SELECT s.scheme, s.profile, coalesce(f.state, 'unfenced') AS state, f.epoch, f.xmax = 0 AS settled INTO known
    FROM sharding.store s LEFT JOIN sharding.fences f ON f.slot = call_slot;

    IF known.scheme <> call_scheme THEN -- one that differs only by a cut needs just a refresh
        RAISE 'the database has scheme %, not %', known.scheme, call_scheme USING ERRCODE =
            CASE regexp_replace(known.scheme, '#[0-9]*$', '') WHEN regexp_replace(call_scheme, '#[0-9]*$', '') THEN 'SH001' ELSE 'SH002' END;
    ELSIF known.state IS NULL OR known.state NOT IN ('serving', 'tracking') THEN
        RAISE 'slot % is %', call_slot, known.state USING ERRCODE = 'SH001';
    ELSIF known.profile || ' ' || call_scheme <> call_gate THEN
        RAISE 'the tables have changed since the connection read them' USING ERRCODE = 'SH005';
    END IF;

    -- Here the snapshot is older than the lock. A reader's fence and rows are of one instant all the same.
    IF NOT known.settled AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
        AND current_setting('transaction_read_only') = 'off' THEN
        unused := sharding.confirm(call_slot);
    END IF;

    IF known.state = 'tracking' THEN
        call := overlay(call PLACING 't' FROM 3);
        unused := set_config('sharding.epoch', known.epoch::text, true);
    END IF;
    unused := set_config('sharding.call', call, true);
    IF starts_with(call, 'kg') THEN -- see sharding.require_key
        unused := set_config('search_path', concat_ws(', ', nullif(current_setting('search_path'), ''), 'information_schema'), true);
    END IF;
    IF current_user <> login THEN -- the session has taken another role since
        role_name := 'sharding_call_' || sharding.principal();
    END IF;
    IF role_name <> '' THEN
        unused := sharding.stand_in(role_name);
    END IF;
END $$;

-- Has the policies hide the keys of the moves whose slots admit no call. A short
-- list is handed to them, and a long one is searched for each row.
CREATE OR REPLACE FUNCTION sharding.hide_moving() RETURNS text
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN count(*) > 20000 THEN 'l' ELSE 'f-' || coalesce(json_object_agg(key, 0), '{}') END
    FROM (SELECT unnest(keys) FROM sharding.moving WHERE epoch IN (SELECT epoch FROM sharding.moves WHERE hidden) LIMIT 20001) few (key)
$$;

-- Takes an instance's sample of its calls, and forgets old ones.
CREATE OR REPLACE FUNCTION sharding.report(keys text[], calls_each real) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM sharding.calls WHERE ctid = ANY (ARRAY(SELECT ctid FROM sharding.calls
        WHERE reported < now() - interval '1 minute' ORDER BY reported LIMIT 256 FOR UPDATE SKIP LOCKED));
    INSERT INTO sharding.calls (key, calls) SELECT key, count(*) * calls_each FROM unnest(keys) key GROUP BY key;
$$;

-- Every caller needs these, even where new functions are not public by default.
GRANT EXECUTE ON FUNCTION sharding.confirm, sharding.principal, sharding.stand_in, sharding.enter, sharding.hide_moving, sharding.report TO PUBLIC;
